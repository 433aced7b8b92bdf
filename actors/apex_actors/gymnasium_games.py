"""Any Gymnasium environment with discrete actions."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from pydantic import ValidationError

from apex_actors.games import Outcome, step_flags
from apex_core.arrays import Array
from apex_core.config import EnvConfig
from apex_core.errors import UsageError
from apex_core.spec import GameSpec, ObservationSpec


class GymnasiumGames:
    def __init__(self, config: EnvConfig, count: int) -> None:
        # Its next-step mode would make a step of every reset, which is no transition.
        self._env = SyncVectorEnv(
            [lambda: _make(config)] * count, autoreset_mode=AutoresetMode.SAME_STEP
        )
        observations, actions = self._env.single_observation_space, self._env.single_action_space
        if not isinstance(actions, spaces.Discrete):
            raise UsageError(f"DQN needs discrete actions, and {config.game} has {actions}")
        if not isinstance(observations, spaces.Box):
            raise UsageError(f"{config.game}'s observations have no fixed size: {observations}")
        self._first_action = int(actions.start)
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


def _make(config: EnvConfig) -> gymnasium.Env[Any, Any]:
    env = gymnasium.make(config.game, disable_env_checker=True)
    if not (isinstance(env.observation_space, spaces.Box) and env.observation_space.shape):
        env = gymnasium.wrappers.FlattenObservation(env)  # A discrete state becomes one-hot.
    return gymnasium.wrappers.TimeLimit(env, config.max_episode_frames)
