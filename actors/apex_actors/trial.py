"""Tries a game before a run starts, so that a mistake in it costs one line and no run folder."""

import contextlib
import pickle
import time
from collections.abc import Iterator
from typing import NamedTuple

import gymnasium
import numpy as np

from apex_actors.atari import AtariGames
from apex_actors.environments import Env, make_env
from apex_actors.gymnasium_games import GymnasiumGames
from apex_core.config import EnvConfig
from apex_core.errors import RunError, UsageError, describe
from apex_core.experience.frames import FrameLayout
from apex_core.experience.spec import GameSpec
from apex_core.seeds import seeded_globals

_SEEDS = np.array([0])


class Trial(NamedTuple):
    spec: GameSpec
    has_numbered_states: bool = False
    slowest_call_s: float = 0  # Of its constructor, reset and step.
    only_one: str | None = None  # Why there can be no second instance.
    stateful_wrappers: tuple[str, ...] = ()  # That normalise by what earlier games showed them.


def try_game(config: EnvConfig) -> Trial:
    if config.is_atari:
        return Trial(AtariGames(config, 1).spec)
    try:
        with seeded_globals(0):
            return _try_gymnasium(config)
    except UsageError:
        raise
    except RunError as error:
        raise UsageError(str(error)) from None
    except Exception as error:
        raise UsageError(f"{config.game} failed its first steps: {describe(error)}") from error


def _try_gymnasium(config: EnvConfig) -> Trial:
    times = [time.monotonic()]
    may_mask = config.action_mask is not False
    games = GymnasiumGames(config, 1, None, may_mask, lambda: times.append(time.monotonic()))
    with contextlib.closing(games):
        (env,) = games.envs
        _, masks = FrameLayout(games.spec).unpack(games.reset(_SEEDS)[:, None])
        states = _normalizer_states(env)
        outcome = games.step(np.array([0]) if masks is None else masks.argmax(1))
        if not np.isfinite(outcome.rewards).all():
            raise UsageError(f"{config.game} gave the reward {outcome.rewards[0]}")
        if states:  # What outlasts a reset under the same seed has been learned.
            games.reset(_SEEDS)
        stateful = [name for name, now in _normalizer_states(env).items() if now != states[name]]
        masked = bool(config.action_mask) or games.has_given_a_mask
        return Trial(
            games.spec.model_copy(update={"masked": masked}),
            games.has_numbered_states,
            float(np.diff(times).max()),
            _why_only_one(config, env),
            tuple(stateful),
        )


def _why_only_one(config: EnvConfig, first: Env) -> str | None:
    try:
        second = make_env(config)
    except UsageError as error:
        return f"a second instance of {config.game} fails with {describe(error.__cause__ or error)}"
    if second.unwrapped is first.unwrapped:
        return f"{config.game} returns the same instance every time, where it should make a new one"
    second.close()
    return None


def _normalizer_states(env: Env) -> dict[str, list[bytes]]:
    states = {}
    for wrapper in _wrappers(env):
        name = type(wrapper).__name__
        transforms = isinstance(wrapper, gymnasium.ObservationWrapper | gymnasium.RewardWrapper)
        if "normali" in name.lower() or (transforms and "gymnasium" not in wrapper.__module__):
            states[name] = [_state(value) for key, value in vars(wrapper).items() if key != "env"]
    return states


def _wrappers(env: Env) -> Iterator[Env]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def _state(value: object) -> bytes:
    with contextlib.suppress(Exception):  # What cannot be pickled is no statistic.
        return pickle.dumps(value)
    return b""
