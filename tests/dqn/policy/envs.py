"""A game that logs who plays it, and whose course a test chooses through the environment."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np


class Scripted(gymnasium.Env):
    """Its games last one step, but for what TEST_SCRIPT says:

    - `endless`: no game ends.
    - `worker fails`, `worker exits`: in its first step. The caller's game lasts until then.
    - `caller fails`: in its first step.
    """

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self._script = os.environ.get("TEST_SCRIPT", "")
        self._file = Path(os.environ.get("TEST_LOG", os.devnull))
        self._role = "worker" if os.environ.get("TEST_CALLER") == str(os.getppid()) else "caller"
        self._log("made")

    def _log(self, event):
        with self._file.open("a") as file:
            file.write(f"{self._role} {event}\n")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:  # Not the reset that follows a game's end.
            self._log("began")
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self._script == f"{self._role} fails":
            raise KeyError("no such lever")
        if self._script == f"{self._role} exits":
            self._log("closed")
            os._exit(0)
        waits = self._role == "caller" and self._script not in ("", "endless")
        if self._script == "endless" or (waits and "worker closed" not in self._file.read_text()):
            time.sleep(0.01)
            return np.zeros(1, np.float32), 0, False, False, {}
        return np.zeros(1, np.float32), self.np_random.random(), True, False, {}

    def close(self):
        self._log("closed")
