"""The last few frames of each game."""

import numpy as np

from apex_core.arrays import Array
from apex_core.experience.frames import FrameLayout
from apex_core.experience.spec import GameSpec


class FrameStacks:
    """`frames` [games, stack, *shape] is updated in place. Before a game, frames are zero."""

    def __init__(self, spec: GameSpec, first_frames: Array) -> None:
        self._layout = layout = FrameLayout(spec)
        self._memory = np.zeros((*first_frames.shape, layout.stored.stack), layout.stored.dtype)
        self._memory[..., -1] = first_frames
        self.frames = np.moveaxis(self._memory, -1, 1)

    def observe(self, rows: Array | slice = slice(None)) -> tuple[Array, Array | None]:
        """What a policy is given: observations, and their masks if the game has any."""
        return self._layout.unpack(self.frames[rows])

    def push(self, frames: Array) -> None:
        # The stack is the innermost axis, so one shift of the whole array ages every frame.
        flat = self._memory.reshape(-1)
        flat[:-1] = flat[1:]
        self._memory[..., -1] = frames

    def restart(self, rows: Array, first_frames: Array) -> None:
        self._memory[rows] = 0
        self._memory[rows, ..., -1] = first_frames
