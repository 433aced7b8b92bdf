"""Any Gymnasium environment with discrete actions."""

import sys
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from pydantic import ValidationError

from apex_actors.games import Camera, Outcome, step_flags
from apex_core import plugins
from apex_core.arrays import Array
from apex_core.config import EnvConfig
from apex_core.errors import UsageError
from apex_core.spec import GameSpec, ObservationSpec


class GymnasiumGames:
    def __init__(self, config: EnvConfig, count: int, camera: Camera | None = None) -> None:
        # Its next-step mode would make a step of every reset, which is no transition.
        self._env = SyncVectorEnv(
            [lambda: _make(config, camera)] * count, autoreset_mode=AutoresetMode.SAME_STEP
        )
        observations, actions = self._env.single_observation_space, self._env.single_action_space
        if not isinstance(actions, spaces.Discrete):
            raise UsageError(f"DQN needs discrete actions, and {config.game} has {actions}")
        if not isinstance(observations, spaces.Box):
            raise UsageError(f"{config.game}'s observations have no fixed size: {observations}")
        self._first_action = int(actions.start)
        self.action_names = [str(self._first_action + i) for i in range(actions.n)]
        own_space = self._env.envs[0].unwrapped.observation_space
        self.has_numbered_states = isinstance(own_space, spaces.Discrete)
        self.frames_per_s = float(self._env.metadata.get("render_fps") or 30)
        try:
            observation = ObservationSpec(dtype=str(observations.dtype), shape=observations.shape)
            self.spec = GameSpec(observation=observation, actions=int(actions.n), frames_per_step=1)
        except ValidationError as error:
            raise UsageError(f"{config.game} does not fit: {error.errors()[0]['msg']}") from None

    def reset(self, seeds: Array) -> Array:
        frames: Array = self._env.reset(seed=seeds.tolist())[0]
        return frames

    def step(self, actions: Array) -> Outcome:
        result: tuple[Array, Array, Array, Array, dict[str, Any]]
        result = self._env.step((actions + self._first_action).tolist())
        frames, rewards, terminated, truncated, info = result
        ended = np.flatnonzero(terminated | truncated)
        first_frames = frames[ended]
        if ended.size:
            frames[ended] = np.stack(info["final_obs"][ended])
        return Outcome(frames, rewards, step_flags(terminated, truncated), ended, first_frames)


class _Filmed(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], camera: Camera) -> None:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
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


def names_a_class(game: str) -> bool:
    """Whether it is `module:Class`, and not `module:Id-v0`. The module must have been imported."""
    module, _, name = game.rpartition(":")
    return callable(getattr(sys.modules.get(module), name, None))


def _make(config: EnvConfig, camera: Camera | None) -> gymnasium.Env[Any, Any]:
    arguments: dict[str, Any] = config.args | ({"render_mode": "rgb_array"} if camera else {})
    if ":" in config.game:
        plugins.load(config.game.partition(":")[0])
    if names_a_class(config.game):
        env = plugins.load(config.game)(**arguments)
    else:
        env = gymnasium.make(config.game, disable_env_checker=True, **arguments)
    env = _Filmed(env, camera) if camera else env
    if not (isinstance(env.observation_space, spaces.Box) and env.observation_space.shape):
        env = gymnasium.wrappers.FlattenObservation(env)  # A discrete state becomes one-hot.
    return gymnasium.wrappers.TimeLimit(env, config.max_episode_frames)
