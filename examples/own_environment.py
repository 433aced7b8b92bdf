"""An environment of your own. From this folder:

apex train own_environment:Corridor --set env.args.length=8 --frames 50k
"""

import gymnasium
from gymnasium import spaces

import apex_dqn


class Corridor(gymnasium.Env):
    """Walk right to the door. It closes after three times the steps that this takes."""

    action_space = spaces.Discrete(2)

    def __init__(self, length=5):
        self.observation_space = spaces.Discrete(length + 1)
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.steps = 0
        return self.position, {}

    def step(self, action):
        self.position = max(0, self.position + (1 if action else -1))
        self.steps += 1
        apex_dqn.log("position", self.position)
        arrived = self.position == self.length
        return self.position, float(arrived), arrived, self.steps >= 3 * self.length, {}
