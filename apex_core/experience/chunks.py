"""A chunk is a self-contained stretch of one game: the unit of insert, eviction and snapshot.

With stacks of 2, 2-step returns and 3 transitions, a chunk from the middle of a game holds

    frames       f0 f1 f2 f3 f4 f5      transition t sees f[t], f[t + 1]
    steps              s0 s1 s2 s3      step t leads to f[t + 2]
    transitions        t0 t1 t2         t2's window is s2, s3; its next stack is f4, f5

and the next chunk starts again at f3 and s3. A game's last chunk has a transition for every
step, so its last windows are short.

The same bytes are sent, stored and saved, in whole little-endian 32-bit words:

    head         size in words, transitions, steps, and the version of the actor's weights
    frame ends   one word for each of the `steps + stack` frames: where its code ends
    steps        records of `ChunkSpec.step_dtype`
    code         the frames (see `codec`), then padding
"""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from apex_core.arrays import Array, Bytes, kernel
from apex_core.config import MAX_CHUNK_STEPS, MAX_N_STEP
from apex_core.experience import codec
from apex_core.experience.spec import MAX_ACTIONS, ObservationSpec
from apex_core.weights.store import Version

SIZE_WORDS, TRANSITIONS, STEPS = 0, 1, 2
HEAD_WORDS = 5

# A step's flags. The padding of a short window has none.
PLAYED, LIFE_LOST, TERMINATED, TRUNCATED = 1, 2, 4, 8

MAX_RAW_BYTES = 2**26  # Of a chunk's frames before coding, so that any chunk fits in a request.
_MAX_TRANSITIONS = MAX_CHUNK_STEPS + MAX_N_STEP


class ChunkSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    observation: ObservationSpec
    n_step: int = Field(ge=1, le=MAX_N_STEP)
    actions: int = Field(MAX_ACTIONS, ge=1, le=MAX_ACTIONS)
    extras: tuple[str, ...] = Field((), max_length=64)  # Names of further float32 columns.

    @property
    def step_dtype(self) -> np.dtype[np.void]:
        columns = [("action", "<u2"), ("flags", "u1"), ("reward", "<f4")]
        return np.dtype(columns + [(name, "<f4") for name in self.extras])


class Chunks(NamedTuple):
    """Any number of chunks, end to end, with a priority for each of their transitions."""

    data: bytes
    priorities: Array


def pack(
    spec: ChunkSpec, frames: Array, steps: Array, priorities: Array, version: Version
) -> Chunks:
    """One chunk, with a transition for each priority. `frames` has len(steps) + stack rows."""
    flat = frames.reshape(len(frames), -1).view(np.uint8)
    code, ends = codec.encode(flat, spec.observation.row_bytes)
    size = 4 * HEAD_WORDS + ends.nbytes + steps.nbytes + code.nbytes
    padding = bytes(codec.PADDING_BYTES + -size % 4)
    head = np.array([(size + len(padding)) // 4, len(priorities), len(steps), *version], "<u4")
    data = b"".join((head.data, ends.data, steps.tobytes(), code.data, padding))
    return Chunks(data, priorities.astype(np.float32))


def join(parts: list[Chunks]) -> Chunks:
    data, priorities = zip(*parts, strict=True)
    return Chunks(b"".join(data), np.concatenate(priorities))


def split(spec: ChunkSpec, data: bytes, transitions: int) -> list[Array]:
    """Each chunk in `data`, as words.

    Raises ValueError unless all are well formed, and hold this many transitions in all.
    """
    words = np.frombuffer(data, np.uint32)
    observation = spec.observation
    sizes = observation.stack, spec.n_step, spec.step_dtype.itemsize, observation.row_bytes
    canvas = codec.new_canvas(observation.frame_bytes, observation.row_bytes)
    chunks: list[Array] = []
    left = transitions
    while words.size and left > 0:
        size = words[SIZE_WORDS]
        if size > words.size or not _is_well_formed(words[:size], canvas, spec.actions, *sizes):
            raise ValueError(f"chunk {len(chunks)} is malformed")
        chunks.append(words[:size])
        left -= int(words[TRANSITIONS])
        words = words[size:]
    if words.size or left:
        raise ValueError(f"the chunks do not hold {transitions} transitions, one per priority")
    return chunks


@kernel
def offsets(steps: int, stack: int, step_bytes: int) -> tuple[int, int]:
    """Where a chunk's steps and code start, in bytes."""
    steps_at = 4 * (HEAD_WORDS + steps + stack)
    return steps_at, steps_at + steps * step_bytes


@kernel
def _is_well_formed(
    words: Array,
    canvas: Bytes,
    actions: int,
    stack: int,
    n_step: int,
    step_bytes: int,
    row_bytes: int,
) -> bool:
    if words.size < HEAD_WORDS:
        return False
    transitions, steps = np.int64(words[TRANSITIONS]), int(np.int64(words[STEPS]))
    if not (1 <= transitions <= _MAX_TRANSITIONS and 0 <= steps - transitions < n_step):
        return False
    steps_at, code_at = offsets(steps, stack, step_bytes)
    if code_at > words.nbytes:
        return False

    data = words.view(np.uint8)
    for at in range(steps_at, code_at, step_bytes):
        action = data[at] + 256 * data[at + 1]
        reward_exponent = (
            data[at + 6] << 1 | data[at + 5] >> 7
        ) & 255  # All ones: NaN or infinite.
        if action >= actions or not data[at + 2] & PLAYED or reward_exponent == 255:
            return False

    code, at = data[code_at:], 0
    for frame in range(steps + stack):
        if frame % codec.KEY_PERIOD_FRAMES == 0 and not codec.is_key_frame(code, at):
            return False
        at = codec.paint(code, at, 1, canvas, row_bytes)
        if at != words[HEAD_WORDS + frame]:
            return False
    return True
