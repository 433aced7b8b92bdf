"""Atari games: 84×84 grey frames, each the maximum of the last two of a step's four."""

import ale_py
import numpy as np
from ale_py.vector_env import AtariVectorEnv

from apex_actors.games import Outcome, step_flags
from apex_core.arrays import Array
from apex_core.config import EnvConfig
from apex_core.spec import GameSpec, ObservationSpec

_FRAMES_PER_STEP = 4
_OBSERVATION = ObservationSpec(dtype="uint8", shape=(84, 84), stack=4)

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


class AtariGames:
    def __init__(self, config: EnvConfig, count: int) -> None:
        sticky = config.protocol == "sticky"
        self._env = AtariVectorEnv(
            config.game,
            count,
            num_threads=1,
            autoreset_mode="SameStep",
            frameskip=_FRAMES_PER_STEP,
            stack_num=1,
            repeat_action_probability=0.25 if sticky else 0.0,
            noop_max=0 if sticky else 30,
            max_num_frames_per_episode=config.max_episode_frames,
            reward_clipping=False,
            use_fire_reset=False,
        )
        actions = len(self._env.ale.get_action_set())
        self.spec = GameSpec(
            observation=_OBSERVATION, actions=actions, frames_per_step=_FRAMES_PER_STEP
        )
        self._lives = np.zeros(count, np.int32)

    def reset(self, seeds: Array) -> Array:
        observations: Array
        observations, info = self._env.reset(seed=seeds)
        self._lives = info["lives"]
        return observations[:, 0]

    def step(self, actions: Array) -> Outcome:
        if actions.min() < 0 or actions.max() >= self.spec.actions:
            raise ValueError(f"actions must be below {self.spec.actions}")  # ALE would hang.
        observations, rewards, terminated, truncated, info = self._env.step(actions)
        over = terminated | truncated
        # Where a game is over, `observations` and `lives` already belong to the next one.
        life_lost = (info["lives"] < self._lives) & ~over
        self._lives = info["lives"]
        frames, ended = observations[:, 0], np.flatnonzero(over)
        first_frames = frames[ended]
        if ended.size:
            frames[ended] = info["final_obs"][ended, 0]
        flags = step_flags(terminated, truncated, life_lost)
        return Outcome(frames, rewards, flags, ended, first_frames)
