"""Tasks with known answers. Their ids start with `tests.toy_envs:`."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces


def complain():
    raise ArithmeticError("the toy broke")


BREAKAGES = {
    "raising": complain,
    "exiting": lambda: os._exit(3),
    "hanging": lambda: time.sleep(3600),
    "nan": lambda: np.nan,
}


class Constant(gymnasium.Env):
    """One state, and a reward of 0.5 for every step."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2, start=5)

    def __init__(self, terminates=False, breaks_after=np.inf, by="raising"):
        self.terminates, self.steps_left, self.by = terminates, breaks_after, by

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert action in self.action_space
        self.steps_left -= 1
        reward = 0.5 if self.steps_left >= 0 else BREAKAGES[self.by]()
        return np.ones(1, np.float32), reward, self.terminates, False, {}


class Match(gymnasium.Env):
    """Earns 1 for naming the state. Of 20 rounds, chance wins 5."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(4))
        return self.state, {}

    def step(self, action):
        reward = float(action == self.state)
        return self.reset()[0], reward, False, False, {}


gymnasium.register("Endless-v0", Constant, max_episode_steps=4)
gymnasium.register("OneStep-v0", Constant, kwargs={"terminates": True})
for way in BREAKAGES:
    breakage = {"breaks_after": 50, "by": way}
    gymnasium.register(f"Breaks-{way}-v0", Constant, max_episode_steps=4, kwargs=breakage)
gymnasium.register("Match-v0", Match, max_episode_steps=20)
