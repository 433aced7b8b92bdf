"""Settings that follow from the game or from other settings, unless the user gave them too."""

import math
from pathlib import Path

from apex_core.config import Config
from apex_core.weights.policy_file import read_info
from apex_dqn.config.files import Settings, validate
from apex_dqn.config.presets import ON_GYMNASIUM, PRESETS

_GYMNASIUM: Settings = {
    "env.structured": True,
    "env.action_mask": "auto",
    "network.kind": "auto",  # A preset's own choice is for Atari's screens.
    "network.normalize_inputs": True,
    "returns.clip_rewards": False,
}
_TRACED_STEPS = 16
_OTHER_RETURNS = "returns.n_step", "learner.custom_loss"
_TRANSITIONS: Settings = {"returns.trace": "off", "returns.n_step": 3, "replay.stretch_steps": 1}
_MEMORY: Settings = {"replay.stretch_steps": 32, "replay.burn_in_steps": 8}
_LARGEST_RETURN_IN_HORIZONS = 4


def with_implied(given: Settings) -> Config:
    """The preset, under what is implied, under what was given."""
    name = given.get("preset", "quick")
    settings = dict(PRESETS[name])
    if given.get("env.protocol") == "gymnasium":
        settings |= _GYMNASIUM | ON_GYMNASIUM.get(name, {})
        if given.get("network.head") == "quantile":  # Under `mse` it would learn expectiles.
            settings["learner.loss"] = PRESETS[name].get("learner.loss", "huber")
    if _is_on(given, "network.torso"):
        settings["network.kind"] = "auto"
    if _is_on(given, "budget.minutes"):
        settings["budget.frames"] = "off"
    settings |= _for_stretches(settings, given)
    config = validate(settings | given)
    return validate(
        settings | _for_any_reward(config, given) | _as_the_first_policy(config) | given
    )


def _is_on(settings: Settings, name: str) -> bool:
    return settings.get(name) not in (None, "off")


def _for_stretches(preset: Settings, given: Settings) -> Settings:
    """The returns and stretches that go with the user's choices."""
    implied: Settings = {"returns.n_step": 1} if _is_on(given, "returns.trace") else {}
    if _is_on(preset, "network.memory"):  # It keeps its own lengths.
        return implied
    if _is_on(given, "returns.trace"):
        implied["replay.stretch_steps"] = _traced_steps(preset, given)
    elif _is_on(preset, "returns.trace"):
        steps = _traced_steps(preset, given)
        is_replaced = "returns.trace" in given or any(_is_on(given, key) for key in _OTHER_RETURNS)
        is_single = str(given.get("replay.stretch_steps", steps)) == "1"
        implied = _TRANSITIONS if is_replaced or is_single else {"replay.stretch_steps": steps}
    return implied | (_MEMORY if _is_on(given, "network.memory") else {})


def _traced_steps(preset: Settings, given: Settings) -> int:
    """The usual length of a stretch, or the longest part of it that divides the batch."""
    size = (preset | given).get("learner.batch_size", Config().learner.batch_size)
    learner = validate({"learner.batch_size": size, "learner.fetch_batches": 1}).learner
    return math.gcd(preset.get("replay.stretch_steps", _TRACED_STEPS), learner.batch_size)


def _for_any_reward(config: Config, given: Settings) -> Settings:
    """Presets are made for Atari's rewards of ±1."""
    if config.env.is_atari and (config.returns.clip_rewards or config.network.rescale_values):
        return {}
    if config.network.head != "categorical":
        # The step size of a table is that of its values, in the game's own units.
        is_raw = config.network.kind in ("table", "linear") and "learner.learning_rate" in given
        return {"network.normalize_rewards": not is_raw}
    if "network.value_range" in given:  # It is in the game's own units.
        return {}
    horizon = 1 / max(1 - config.returns.gamma, 1 / config.env.max_episode_frames)
    largest = round(_LARGEST_RETURN_IN_HORIZONS * horizon)
    return {
        "network.normalize_rewards": True,
        "network.value_range": (-largest, largest),
        "network.atom_spacing": "log",
    }


def _as_the_first_policy(config: Config) -> Settings:
    """Its weights only fit a network that scales its inputs and values as it did.

    The default preset stands for no one network, so it also takes the policy's torso.
    """
    if not (config.learner.init_from and Path(config.learner.init_from).is_file()):
        return {}
    info = read_info(Path(config.learner.init_from))
    keys = "normalize_inputs", "normalize_rewards", "atom_spacing", "value_range"
    is_free = config.preset == "quick" and not config.network.torso
    torso = ("kind", "channels", "hidden_units") if is_free else ()
    kept = {f"network.{key}": getattr(info.network, key) for key in (*keys, *torso)}
    return kept | {"env.structured": info.env.structured and not config.env.is_atari}


def without_effect(config: Config, given: Settings) -> list[str]:
    """A sentence for each setting that was given, and that another makes pointless."""
    network, learner = config.network, config.learner
    unmixed = (config.demos.offline or not config.demos.path) and "no actors play beside --demos"
    replaced = learner.custom_loss and "learner.custom_loss replaces it"
    single = config.replay.stretch_steps == 1 and "replay.stretch_steps is 1"
    reasons = {
        "network.atoms": network.head == "scalar" and "network.head is scalar",
        "network.value_range": network.head != "categorical" and "the head is not categorical",
        "learner.loss": replaced
        or (network.head == "categorical" and "a categorical head has a loss of its own"),
        "learner.double": replaced
        or (learner.munchausen_alpha is not None and "Munchausen targets replace it"),
        "learner.munchausen_tau": learner.munchausen_alpha is None and "munchausen_alpha is off",
        "learner.optimizer_eps": learner.own_optimizer and "that class takes optimizer_args.eps",
        "learner.callback_period_updates": not learner.callback and "learner.callback is off",
        "learner.decay_to": not learner.decay_updates and "learner.decay_updates is off",
        "returns.trace_decay": config.returns.trace == "off" and "returns.trace is off",
        "returns.trace": replaced or single,
        "replay.burn_in_steps": not network.has_memory and "network.memory is off",
        "replay.max_share": single,
        "demos.share": unmixed,
        "demos.margin": unmixed or replaced,
        "demos.conservatism": (not config.demos.offline and "the run is not --offline") or replaced,
        "replay.beta": not config.replay.alpha and "replay.alpha is 0",
    }
    return [f"{name} has no effect, since {reasons[name]}." for name in given if reasons.get(name)]
