"""Named sets of settings. None of them changes with the hardware."""

from typing import Any

SUMMARIES = {
    "quick": "The default: the best score soonest on a small machine",
    "apex": "Horgan et al. 2018: 360 games at once, for a GPU and many CPUs",
}

PRESETS: dict[str, dict[str, Any]] = {
    # Its values are the defaults in `Config`.
    "quick": {},
    "apex": {
        "env.protocol": "noop",
        "env.games": 360,
        "env.max_episode_frames": 50_000,
        "actor.epsilon_base": 0.4,
        "actor.epsilon_exponent": 7.0,
        "actor.epsilon_anneal_steps": 0,
        "actor.sync_period_steps": 100,
        "actor.chunk_steps": 100,
        "network.channels": (32, 64, 64),
        "network.first_kernel": 8,
        "network.subtract_background": False,
        "network.hidden_units": 512,
        "network.dueling": "streams",
        "network.layer_norm": False,
        "network.motion_gain": 1.0,
        "returns.n_step": 3,
        "returns.late_n_step": "off",
        "returns.gamma": 0.99,
        "returns.life_loss_ends_return": False,
        "replay.capacity": 2_000_000,
        "replay.learning_starts_steps": 50_000,
        "replay.alpha": 0.6,
        "replay.beta": 0.4,
        "replay.samples_per_insert": 0.8,
        "learner.batch_size": 512,
        "learner.fetch_batches": 4,
        "learner.loss": "mse",
        "learner.double": True,
        "learner.optimizer": "rmsprop",
        "learner.learning_rate": 6.25e-5,
        "learner.conv_rates": (1.0, 1.0, 1.0),
        "learner.decay_updates": "off",
        "learner.optimizer_eps": 1.5e-7,
        "learner.max_gradient_norm": 40.0,
        "learner.target_period_updates": 2500,
        "learner.average_updates": "off",
        "learner.publish_period_updates": 10,
        "eval.epsilon": 0.001,
        "eval.episodes": 10,
        "budget.frames": 1_000_000_000,
        "placement.checkpoint_period_s": 600.0,
    },
}
