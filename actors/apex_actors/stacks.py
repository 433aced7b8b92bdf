"""The last few frames of each game."""

import numpy as np

from apex_core.arrays import Array
from apex_core.spec import ObservationSpec


class FrameStacks:
    """`observations` [games, stack, *shape] is updated in place. Before a game, frames are zero."""

    def __init__(self, spec: ObservationSpec, first_frames: Array) -> None:
        self._memory = np.zeros((*first_frames.shape, spec.stack), spec.dtype)
        self._memory[..., -1] = first_frames
        self.observations = np.moveaxis(self._memory, -1, 1)

    def push(self, frames: Array) -> None:
        # The stack is the innermost axis, so one shift of the whole array ages every frame.
        flat = self._memory.reshape(-1)
        flat[:-1] = flat[1:]
        self._memory[..., -1] = frames

    def restart(self, rows: Array, first_frames: Array) -> None:
        self._memory[rows] = 0
        self._memory[rows, ..., -1] = first_frames
