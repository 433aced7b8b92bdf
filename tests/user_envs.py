"""Environments and parts as users bring them.

Most are one task: a sign shows which of three doors pays, for five steps. Chance earns a third.
"""

import random
import socket
import subprocess
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import nn


class Doors(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(3)
    prize = 1.0

    def show(self):
        return np.eye(3, dtype=np.float32)[self.door]

    def info(self):
        return {}

    def choose_door(self):
        return int(self.np_random.integers(3))

    def opens(self, action):
        return action == self.door

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.door = 0, self.choose_door()
        return self.show(), self.info()

    def step(self, action):
        reward = self.prize * bool(self.opens(action))
        self.steps, self.door = self.steps + 1, self.choose_door()
        return self.show(), reward, self.steps == 5, False, self.info()


class Scaled(Doors):
    """The sign, in any unit, beside a reading that says nothing."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)

    def __init__(self, sign=1.0, reading=1.0, prize=1.0):
        self.sign, self.reading, self.prize = sign, reading, prize

    def show(self):
        return np.append(self.sign * super().show(), self.reading * self.np_random.uniform(9, 11))


class Picture(Doors):
    """A third of the picture's rows is bright."""

    def __init__(self, shape=(9, 9, 3), height_axis=0, dtype="uint8", top=255):
        self.observation_space = spaces.Box(0, top, tuple(shape), np.dtype(dtype).type)
        self.shape, self.axis, self.dtype, self.top = shape, height_axis, dtype, top

    def show(self):
        picture, third = np.zeros(self.shape, self.dtype), self.shape[self.axis] // 3
        np.moveaxis(picture, self.axis, 0)[third * self.door :][:third] = self.top
        return picture


class Cockpit(Picture):
    """The picture, among parts of other types."""

    def __init__(self, shape=(9, 9, 3)):
        super().__init__(shape)
        dials = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 1e6, (), np.float64)])
        self.observation_space = spaces.Dict(dials=dials, view=self.observation_space)

    def show(self):
        return {
            "dials": (self.steps % 3 - 1, 1e5 + self.np_random.random()),
            "view": super().show(),
        }


class Chatty(Doors):
    observation_space = spaces.Dict(order=spaces.Text(9), sign=Doors.observation_space)

    def show(self):
        return {"order": "go", "sign": super().show()}


class Levers(Doors):
    action_space = spaces.MultiDiscrete([3, 2], start=[1, -1])

    def opens(self, action):
        assert action in self.action_space
        return action.tolist() == [self.door + 1, -1]


class Switches(Doors):
    action_space = spaces.MultiBinary(2)

    def opens(self, action):
        assert action in self.action_space
        return action @ [2, 1] == self.door


class Barred(Doors):
    """One door is barred at each step, from step `first` on."""

    def __init__(self, first=0):
        self.first = first

    def info(self):
        mask = (np.arange(3) != (self.door + 1) % 3).astype(np.int8)
        return {"action_mask": mask} if self.steps >= self.first else {}

    def opens(self, action):
        assert self.info().get("action_mask", [1] * 3)[action], "that door is barred"
        return super().opens(action)


class Temptation(gymnasium.Env):
    """Both rooms look the same. Action 1 pays in the first; in the second it is barred."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_first = True
        return np.ones(1, np.float32), {"action_mask": [1, 1]}

    def step(self, action):
        was_first, self.is_first = self.is_first, False
        ends = not (was_first and action)
        return np.ones(1, np.float32), action, ends, False, {"action_mask": [not ends, 0]}


class InPlace(Doors):
    """Counts its steps in one array, and has an `info` that is never the same shape."""

    def __init__(self):
        self.array = np.zeros(3, np.float32)

    def show(self):
        self.array[:] = self.steps
        return self.array

    def info(self):
        return {"moves": np.arange(self.steps) if self.door else "none"}


class Unseeded(Doors):
    def __init__(self):
        self.turn = random.randrange(3)

    def choose_door(self):
        return (self.turn + random.randrange(3) + np.random.randint(3)) % 3  # noqa: NPY002


class Endless(Doors):
    def step(self, action):
        return *super().step(action)[:2], False, False, {}


class Slow(Doors):
    def __init__(self, seconds):
        self.seconds = seconds
        time.sleep(seconds)

    def reset(self, **arguments):
        time.sleep(self.seconds)
        return super().reset(**arguments)


class WithHelper(Doors):
    """Starts a process, and writes to a file when it has, and when that has ended."""

    def __init__(self, log):
        self.log, self.helper = log, subprocess.Popen(["sleep", "200"])
        self.note("started")

    def close(self):
        self.helper.terminate()
        self.helper.wait()
        self.note("ended")

    def note(self, event):
        with open(self.log, "a") as file:  # noqa: PTH123
            file.write(f"{event} {self.helper.pid}\n")


class OnePort(Doors):
    def __init__(self, port):
        self.socket = socket.create_server(("127.0.0.1", port))

    def close(self):
        self.socket.close()


def normalised():
    return gymnasium.wrappers.NormalizeObservation(Doors())


def rescaled():
    return gymnasium.wrappers.FrameStackObservation(Halved(Doors()), 2)


class Halved(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation / 2


class Normed(nn.Sequential):
    def __init__(self, spec, config, features):
        layers = nn.Linear(spec.values, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.2)
        super().__init__(nn.Flatten(), *layers, nn.Linear(32, features))


# Mistakes.

_ONLY = Doors()


def shared():
    return gymnasium.wrappers.TimeLimit(_ONLY, 9)


def forgets_to_return():
    Doors()


class Shows(Doors):
    """An observation that its space may not hold, from step `first` on."""

    def __init__(self, value, dtype="float32", first=0):
        self.observation_space = spaces.Box(0, 1, (3,), np.dtype(dtype).type)
        self.value, self.first = value, first

    def show(self):
        return self.value if self.steps >= self.first else np.zeros(3)


class OffTheMap(Doors):
    observation_space = spaces.Discrete(3, start=1)

    def show(self):
        return 0


class OldReset(Doors):
    def reset(self):
        return super().reset()[0]


class OldStep(Doors):
    def step(self, action):
        return super().step(action)[:4]


class TooManyActions(Doors):
    action_space = spaces.MultiBinary(70)


class BrokenStep(Doors):
    def opens(self, action):
        return {}["key"]  # The broken line.


class NarrowTorso(nn.Flatten):
    def __init__(self, spec, config, features):
        super().__init__()
