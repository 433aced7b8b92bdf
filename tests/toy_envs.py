"""Tasks with known answers. Their ids start with `tests.toy_envs:`."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Constant(gymnasium.Env):
    """One state, and a reward of 0.5 for every step."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2, start=5)

    def __init__(self, terminates=False, breaks_after=np.inf):
        self.terminates, self.steps_left = terminates, breaks_after

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert action in self.action_space
        self.steps_left -= 1
        if self.steps_left < 0:
            raise ArithmeticError("the toy broke")
        return np.ones(1, np.float32), 0.5, self.terminates, False, {}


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
gymnasium.register("Breaks-v0", Constant, max_episode_steps=4, kwargs={"breaks_after": 50})
gymnasium.register("Match-v0", Match, max_episode_steps=20)
