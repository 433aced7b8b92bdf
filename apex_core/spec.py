"""What a game looks like to the rest of the system."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

MAX_FRAME_BYTES = 2**18
MAX_STACK = 16
MAX_ACTIONS = 2**16
SPAN_BYTES = 64  # The codec copies that many at once.

_SMALLEST_IMAGE = 36  # Three convolutions with the Nature sizes leave nothing of a smaller one.


class ObservationSpec(BaseModel):
    """An observation is the last `stack` frames, each an array of `shape` and `dtype`.

    Batches of observations have the shape [batch, stack, *shape]. In memory the stack is the
    innermost axis, which is the channels-last order that convolutions are fastest on.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    dtype: str = Field(pattern=r"^(bool|uint8|int(8|16|32|64)|float(16|32|64))$")
    shape: tuple[PositiveInt, ...] = Field(min_length=1, max_length=16)
    stack: int = Field(1, ge=1, le=MAX_STACK)
    codec: Literal["spans"] = "spans"

    @model_validator(mode="after")
    def _fits_the_codec(self) -> Self:
        if self.stack > 1 and self.dtype != "uint8":
            raise ValueError("only uint8 frames can be stacked")
        if self.frame_bytes > MAX_FRAME_BYTES:
            raise ValueError(f"a frame has {self.frame_bytes} bytes, over {MAX_FRAME_BYTES}")
        return self

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def values(self) -> int:
        """In a whole observation."""
        return self.stack * math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        is_plane = len(self.shape) in (2, 3) and min(self.shape[:2]) >= _SMALLEST_IMAGE
        return is_plane and self.dtype == "uint8"

    @property
    def row_bytes(self) -> int:
        """The distance to the byte above. Where rows are short, it is that of several."""
        row = self.frame_bytes // self.shape[0]
        return row * math.ceil(SPAN_BYTES / row)


class GameSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    observation: ObservationSpec
    actions: int = Field(ge=1, le=MAX_ACTIONS)
    frames_per_step: PositiveInt
