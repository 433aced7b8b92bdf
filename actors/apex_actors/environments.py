"""Makes one Gymnasium environment, and calls it as Gymnasium's API says."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from apex_actors.games import Camera
from apex_core.config import EnvConfig
from apex_core.errors import UsageError, describe
from apex_core.user import plugins

Env = gymnasium.Env[Any, Any]

_OLD_API = "follows the old Gym API, where Gymnasium's is needed"


def names_a_factory(game: str) -> bool:
    """Whether it is `module:Name`, and not `module:Id-v0` or an id alone."""
    if game in plugins.provided:
        return True
    if ":" not in game:
        return False
    module, name = plugins.module_of(game), plugins.split(game)[1]
    is_registered = name.lower() in map(str.lower, gymnasium.registry)
    return callable(getattr(module, name, None)) or ("-" not in name and not is_registered)


def make_env(config: EnvConfig, camera: Camera | None = None) -> Env:
    game = config.game
    arguments: dict[str, Any] = config.args | ({"render_mode": "rgb_array"} if camera else {})
    try:
        if names_a_factory(game):
            env = plugins.load(game)(**arguments)
        else:
            env = gymnasium.make(game.rpartition(":")[2], disable_env_checker=True, **arguments)
    except UsageError:
        raise
    except gymnasium.error.UnregisteredEnv as error:
        hint = "" if ":" in game else f" in every process; name it as module:{game}"
        raise UsageError(f"{game} is not registered{hint}") from error
    except Exception as error:
        raise UsageError(f"cannot start {game}: {describe(error)}") from error
    _check_kind(env, game)
    checked: Env = _Filmed(env, camera) if camera else env
    space = checked.observation_space
    if config.structured or (isinstance(space, spaces.Box) and space.shape):
        return checked
    if not space.is_np_flattenable:
        raise UsageError(f"{game}'s observations have no fixed size: {space}")
    return gymnasium.wrappers.FlattenObservation(checked)


def _check_kind(env: Any, game: str) -> None:
    if any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__):
        raise UsageError(f"{game} {_OLD_API}: it derives from the package gym")
    if not isinstance(env, gymnasium.Env):
        raise UsageError(f"{game} gives a {type(env).__name__}, which is not a gymnasium.Env")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), spaces.Space):
            raise UsageError(f"{game} has no {name} that is one of Gymnasium's spaces")
    try:
        inspect.signature(env.unwrapped.reset).bind(seed=0)
    except TypeError:
        raise UsageError(f"{game} {_OLD_API}: its reset takes no seed") from None


def reset(env: Env, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
    """The first observation, and the info."""
    result: Any = env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and _is_info(result[1])):
        raise UsageError(f"{_name(env)} {_OLD_API}: its reset must return (observation, info)")
    return result[0], result[1] or {}


def step(env: Env, action: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
    result: Any = env.step(action)
    if not (isinstance(result, tuple | list) and len(result) == 5 and _is_info(result[4])):
        raise UsageError(
            f"{_name(env)} {_OLD_API}: its step must return "
            "(observation, reward, terminated, truncated, info)"
        )
    observation, reward, terminated, truncated, info = result
    try:
        reward = float(reward if isinstance(reward, float | int) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise UsageError(f"{_name(env)} gave the reward {reward!r}, which is no number") from None
    return observation, reward, bool(terminated), bool(truncated), info or {}


def _is_info(value: Any) -> bool:
    return value is None or isinstance(value, Mapping)


def _name(env: Env) -> str:
    return type(env.unwrapped).__name__


class _Filmed(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, camera: Camera) -> None:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            env.close()
            raise UsageError(f"{env.unwrapped} cannot be filmed: it has no render mode rgb_array")
        super().__init__(env)
        self._camera = camera

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        try:
            self._camera(np.array(self.env.render()))
        except gymnasium.error.DependencyNotInstalled as error:
            raise UsageError(str(error)) from None
        return result
