"""Named sets of settings. None of them changes with the hardware."""

from typing import Any

Settings = dict[str, Any]

SUMMARIES = {
    "quick": "The default: the best score soonest on a small machine",
    "apex": "Horgan et al. 2018: 360 games at once, for a GPU and many CPUs",
    "dqn2013": "Mnih et al. 2013: a small network, uniform replay, no target network",
    "dqn": "Mnih et al. 2015: a larger network, and a target network",
    "double": "van Hasselt et al. 2016: dqn with Double Q-learning",
    "dueling": "Wang et al. 2016: double with value and advantage streams",
    "prioritized": "Schaul et al. 2016: double with prioritized replay",
    "rainbow": "Hessel et al. 2018: all of those, 3-step returns, C51 and noisy layers",
    "r2d2": "Kapturowski et al. 2019: apex with an LSTM, trained on stretches of play",
    "strong": "For a GPU and many CPUs: quick with a wider network, more games and more updates",
}

_QUICK: Settings = {
    "actor.epsilon_base": 0.12,
    "actor.epsilon_exponent": 2.0,
    "actor.epsilon_anneal_steps": 50_000,
    "network.kind": "pooled",
    "network.channels": (16, 32, 64),
    "network.first_kernel": 4,
    "network.subtract_background": True,
    "network.hidden_units": 256,
    "network.layer_norm": True,
    "network.motion_gain": 4.0,
    "returns.trace": "peng",
    "replay.capacity": 1_000_000,
    "replay.stretch_steps": 8,
    "replay.alpha": 0.25,
    "replay.samples_per_insert": 2.0,
    "learner.learning_rate": 6e-4,
    "learner.conv_rates": (8.0, 3.0, 3.0),
    "learner.target_period_updates": 20,
    "learner.average_updates": 500,
}

# Such tasks last some 100,000 steps and not millions, and a large batch costs no more than a small.
_QUICK_ON_GYMNASIUM: Settings = {
    "env.games": 16,
    "actor.epsilon_base": 0.4,
    "actor.epsilon_exponent": 4.0,
    "actor.epsilon_anneal_steps": 5000,
    "actor.sync_period_steps": 16,
    "actor.chunk_steps": 32,
    "network.hidden_units": 128,
    "replay.capacity": 300_000,
    "replay.learning_starts_steps": 1000,
    "replay.alpha": 0.6,
    "replay.samples_per_insert": 16.0,
    "learner.batch_size": 256,
    "learner.fetch_batches": 8,
    "learner.loss": "mse",
    "learner.learning_rate": 1.5e-3,
    "learner.target_period_updates": 10,
    "learner.average_updates": 200,
    "learner.publish_period_updates": 8,
}

_PAPERS: Settings = {
    "env.protocol": "noop",
    "replay.learning_starts_steps": 50_000,
    "learner.optimizer": "rmsprop",
    "learner.target_period_updates": 2500,
    "placement.checkpoint_period_s": 600.0,
}

_APEX = _PAPERS | {
    "env.games": 360,
    "env.max_episode_frames": 50_000,
    "actor.epsilon_base": 0.4,
    "actor.epsilon_exponent": 7.0,
    "actor.epsilon_anneal_steps": 0,
    "actor.sync_period_steps": 100,
    "actor.chunk_steps": 100,
    "network.dueling": "streams",
    "returns.n_step": 3,
    "returns.life_loss_ends_return": False,
    "replay.capacity": 2_000_000,
    "replay.alpha": 0.6,
    "replay.beta": 0.4,
    "replay.samples_per_insert": 0.8,
    "learner.batch_size": 512,
    "learner.fetch_batches": 4,
    "learner.loss": "mse",
    "learner.double": True,
    "learner.learning_rate": 6.25e-5,
    "learner.optimizer_eps": 1.5e-7,
    "learner.max_gradient_norm": 40.0,
    "learner.publish_period_updates": 10,
    "eval.epsilon": 0.001,
    "eval.episodes": 10,
    "budget.frames": 1_000_000_000,
}

_R2D2 = _APEX | {
    "env.games": 256,
    "env.max_episode_frames": 108_000,
    "actor.chunk_steps": 400,
    "network.memory": "lstm",
    "network.rescale_values": True,
    "returns.n_step": 5,
    "returns.gamma": 0.997,
    "returns.clip_rewards": False,
    "replay.capacity": 4_000_000,
    "replay.stretch_steps": 80,
    "replay.stretch_stride": 40,
    "replay.burn_in_steps": 40,
    "replay.max_share": 0.9,
    "replay.alpha": 0.9,
    "replay.beta": 0.6,
    "replay.samples_per_insert": 0.75,
    "learner.batch_size": 64 * 80,
    "learner.fetch_batches": 1,
    "learner.optimizer": "adam",
    "learner.learning_rate": 1e-4,
    "learner.optimizer_eps": 1e-3,
}

_DQN = _PAPERS | {
    "env.games": 16,
    "actor.epsilon_base": 0.1,
    "actor.epsilon_exponent": 0.0,
    "actor.epsilon_anneal_steps": 1_111_111,  # ε meets 0.1 after a million steps.
    "actor.sync_period_steps": 8,
    "actor.chunk_steps": 32,
    "network.dueling": "off",
    "returns.n_step": 1,
    "returns.life_loss_ends_return": True,
    "replay.capacity": 1_000_000,
    "replay.alpha": 0.0,
    "replay.samples_per_insert": 8.0,
    "learner.batch_size": 32,
    "learner.loss": "huber",
    "learner.double": False,
    "learner.learning_rate": 2.5e-4,
    "learner.optimizer_eps": 0.01 / 32**2,  # The paper sums over a batch, where we take the mean.
    "learner.max_gradient_norm": "off",
    "eval.epsilon": 0.05,
    "budget.frames": 200_000_000,
}

_DQN_2013 = _DQN | {
    "network.channels": (16, 32),
    "network.hidden_units": 256,
    "returns.life_loss_ends_return": False,
    "replay.samples_per_insert": 32.0,
    "learner.loss": "mse",
    "learner.target_period_updates": "off",
    "budget.frames": 40_000_000,
}

_DOUBLE = _DQN | {
    "actor.epsilon_base": 0.01,
    "actor.epsilon_anneal_steps": 1_010_101,
    "learner.double": True,
    "learner.target_period_updates": 7500,
    "eval.epsilon": 0.001,
}

_DUELING = _DOUBLE | {
    "network.dueling": "streams",
    "learner.learning_rate": 6.25e-5,
    "learner.max_gradient_norm": 10.0,
}

_PRIORITIZED = _DOUBLE | {
    "replay.alpha": 0.6,
    "replay.beta": 0.4,
    "replay.beta_anneal_updates": 12_500_000,
    "learner.learning_rate": 6.25e-5,
    "learner.optimizer_eps": 0.01 / 32**2 / 16,
}

_RAINBOW = _PRIORITIZED | {
    "actor.epsilon_base": 0.0,
    "actor.epsilon_anneal_steps": 0,
    "network.dueling": "streams",
    "network.head": "categorical",
    "network.noise_sigma": 0.5,
    "returns.n_step": 3,
    "replay.learning_starts_steps": 20_000,
    "replay.alpha": 0.5,
    "learner.optimizer": "adam",
    "learner.optimizer_eps": 1.5e-4,
    "learner.max_gradient_norm": 10.0,
    "learner.target_period_updates": 2000,
}

_STRONG = _QUICK | {
    "env.games": 128,
    "actor.epsilon_anneal_steps": 100_000,
    "network.channels": (32, 64, 128),
    "network.hidden_units": 512,
    "replay.capacity": 2_000_000,
    "replay.learning_starts_steps": 20_000,
    "replay.samples_per_insert": 6.0,
    "learner.batch_size": 256,
    "learner.fetch_batches": 8,
    "budget.frames": 50_000_000,
    "placement.checkpoint_period_s": 600.0,
}

PRESETS: dict[str, Settings] = {
    "quick": _QUICK,
    "apex": _APEX,
    "dqn2013": _DQN_2013,
    "dqn": _DQN,
    "double": _DOUBLE,
    "dueling": _DUELING,
    "prioritized": _PRIORITIZED,
    "rainbow": _RAINBOW,
    "r2d2": _R2D2,
    "strong": _STRONG,
}
ON_GYMNASIUM: dict[str, Settings] = {"quick": _QUICK_ON_GYMNASIUM}
