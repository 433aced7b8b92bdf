"""The environments of the stored runs. Like those runs, they never change."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Planes(gymnasium.Env):
    """A channels-first picture with one bright row, which names the action that pays."""

    observation_space = spaces.Box(0, 255, (3, 8, 8), np.uint8)
    action_space = spaces.Discrete(3)

    def show(self):
        picture = np.full((3, 8, 8), 40, np.uint8)
        picture[:, self.cue] = 200
        return picture

    def draw(self):
        self.cue = int(self.np_random.integers(3))
        return self.show(), {"action_mask": np.arange(3) != (self.cue + 1) % 3}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw()

    def step(self, action):
        reward, self.steps = 5.0 * (action == self.cue), self.steps + 1
        observation, info = self.draw()
        return observation, reward, self.steps == 6, False, info


class Dashboard(Planes):
    """The picture, a float and a category, in a Dict."""

    observation_space = spaces.Dict(
        gear=spaces.Discrete(3), picture=Planes.observation_space, speed=spaces.Box(0, 200, (1,))
    )

    def show(self):
        speed = self.np_random.uniform(0, 200, 1).astype(np.float32)
        return {"gear": self.steps % 3, "picture": super().show(), "speed": speed}
