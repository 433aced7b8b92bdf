"""A chunk is a self-contained piece of one game: the unit of insert, eviction and snapshot.

With stacks of 2, 2-step returns and 3 transitions, a chunk from the middle of a game holds

    frames       f0 f1 f2 f3 f4 f5      transition t sees f[t], f[t + 1]
    steps              s0 s1 s2 s3      step t leads to f[t + 2]
    transitions        t0 t1 t2         t2's window is s2, s3; its next stack is f4, f5

and the next chunk starts again at f3 and s3. A game's last chunk has a transition for every
step, so its last windows are short.

A sample is a stretch, which starts at every `stride`-th transition. Its window is its burn-in,
its trained steps, and the steps that complete the last one's return. Above, all are of one step.

The same bytes are sent, stored and saved, in whole little-endian 32-bit words:

    head         size in words, transitions, steps, and the version of the actor's weights
    frame ends   one word for each of the `steps + stack` frames: where its code ends
    steps        records of `ChunkSpec.step_dtype`
    memories     for each stretch, `memory_size` float32s
    code         the frames (see `codec`), then padding
"""

from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from apex_core.arrays import Array, Bytes, kernel
from apex_core.config import MAX_CHUNK_STEPS, MAX_N_STEP, MAX_STRETCH_STEPS
from apex_core.experience import codec
from apex_core.experience.spec import MAX_ACTIONS, ObservationSpec
from apex_core.weights.store import Version

SIZE_WORDS, TRANSITIONS, STEPS = 0, 1, 2
HEAD_WORDS = 5

# A step's flags. The padding of a short window has none.
PLAYED, LIFE_LOST, TERMINATED, TRUNCATED, EXPLORED = 1, 2, 4, 8, 16

MAX_RAW_BYTES = 2**26  # Of a chunk's frames before coding, so that any chunk fits in a request.
_MAX_TRANSITIONS = MAX_CHUNK_STEPS + MAX_N_STEP + 2 * MAX_STRETCH_STEPS
_NO_MEMORIES = np.zeros(0, np.float32)


class Layout(NamedTuple):
    """What kernels need of a `ChunkSpec`."""

    stack: int
    window: int
    burn_in: int
    stride: int
    step_bytes: int
    memory_bytes: int


class ChunkSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    observation: ObservationSpec
    n_step: int = Field(ge=1, le=MAX_N_STEP)
    actions: int = Field(MAX_ACTIONS, ge=1, le=MAX_ACTIONS)
    extras: tuple[str, ...] = Field((), max_length=64)  # Names of further float32 columns.
    stretch_steps: int = Field(1, ge=1, le=MAX_STRETCH_STEPS)
    stride: int = Field(1, ge=1)
    burn_in: int = Field(0, ge=0, le=MAX_STRETCH_STEPS)
    memory_size: int = Field(0, ge=0, le=2**20)

    @model_validator(mode="after")
    def _leaves_no_gaps(self) -> Self:
        if self.stride > self.stretch_steps:
            raise ValueError("the stride is longer than a stretch")
        return self

    @property
    def window(self) -> int:
        """A sample's steps."""
        return self.burn_in + self.stretch_steps + self.n_step - 1

    @property
    def overlap(self) -> int:
        """The steps that a chunk shares with the next."""
        return self.window - self.stride

    @property
    def ahead(self) -> int:
        """A trained step's next stack is this many on, among those of its sample."""
        return min(self.n_step, self.stretch_steps)

    @property
    def stacks(self) -> int:
        """A sample has those that its steps start in or bootstrap from, each once."""
        return self.burn_in + self.stretch_steps + self.ahead

    @property
    def stack_places(self) -> Array:
        """After how many of a window's steps each of them is seen."""
        last = np.arange(self.window - self.ahead, self.window) + 1
        return np.concatenate([np.arange(self.stacks - self.ahead), last])

    def stretches_in(self, transitions: int) -> int:
        return -(-transitions // self.stride)

    @property
    def layout(self) -> Layout:
        sizes = self.step_dtype.itemsize, 4 * self.memory_size
        return Layout(self.observation.stack, self.window, self.burn_in, self.stride, *sizes)

    @property
    def step_dtype(self) -> np.dtype[np.void]:
        columns = [("action", "<u2"), ("flags", "u1"), ("reward", "<f4")]
        return np.dtype(columns + [(name, "<f4") for name in self.extras])


class Chunks(NamedTuple):
    """Any number of chunks, end to end. Each transition has the priority of its stretch."""

    data: bytes
    priorities: Array


def pack(
    spec: ChunkSpec,
    frames: Array,
    steps: Array,
    priorities: Array,
    version: Version,
    memories: Array = _NO_MEMORIES,
) -> Chunks:
    """One chunk, with a transition for each priority. `frames` has len(steps) + stack rows."""
    flat = frames.reshape(len(frames), -1).view(np.uint8)
    code, ends = codec.encode(flat, spec.observation.row_bytes)
    size = 4 * HEAD_WORDS + ends.nbytes + steps.nbytes + memories.nbytes + code.nbytes
    padding = bytes(codec.PADDING_BYTES + -size % 4)
    head = np.array([(size + len(padding)) // 4, len(priorities), len(steps), *version], "<u4")
    data = b"".join((head.data, ends.data, steps.tobytes(), memories.tobytes(), code.data, padding))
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
    sizes = spec.actions, observation.row_bytes, spec.layout
    canvas = codec.new_canvas(observation.frame_bytes, observation.row_bytes)
    chunks: list[Array] = []
    left = transitions
    while words.size and left > 0:
        size = words[SIZE_WORDS]
        if size > words.size or not _is_well_formed(words[:size], canvas, *sizes):
            raise ValueError(f"chunk {len(chunks)} is malformed")
        chunks.append(words[:size])
        left -= int(words[TRANSITIONS])
        words = words[size:]
    if words.size or left:
        raise ValueError(f"the chunks do not hold {transitions} transitions, one per priority")
    return chunks


@kernel
def offsets(transitions: int, steps: int, layout: Layout) -> tuple[int, int, int]:
    """Where a chunk's steps, memories and code start, in bytes."""
    steps_at = 4 * (HEAD_WORDS + steps + layout.stack)
    memories_at = steps_at + steps * layout.step_bytes
    stretches = (transitions + layout.stride - 1) // layout.stride
    return steps_at, memories_at, memories_at + stretches * layout.memory_bytes


@kernel
def _is_well_formed(
    words: Array, canvas: Bytes, actions: int, row_bytes: int, layout: Layout
) -> bool:
    if words.size < HEAD_WORDS:
        return False
    transitions, steps = int(np.int64(words[TRANSITIONS])), int(np.int64(words[STEPS]))
    # A snapshot of format 1 may have been cut for a larger n than its run now has.
    has_its_steps = layout.burn_in <= steps - transitions < layout.window + MAX_N_STEP
    if not (1 <= transitions <= _MAX_TRANSITIONS and has_its_steps):
        return False
    steps_at, _, code_at = offsets(transitions, steps, layout)
    if code_at > words.nbytes:
        return False

    data = words.view(np.uint8)
    for step in range(steps):
        at = steps_at + step * layout.step_bytes
        action = data[at] + 256 * data[at + 1]
        is_sound = data[at + 2] & PLAYED or step < layout.burn_in
        is_finite = (data[at + 6] << 1 | data[at + 5] >> 7) & 255 != 255  # The reward's exponent.
        if action >= actions or not (is_sound and is_finite):
            return False

    code, at = data[code_at:], 0
    for frame in range(steps + layout.stack):
        if frame % codec.KEY_PERIOD_FRAMES == 0 and not codec.is_key_frame(code, at):
            return False
        at = codec.paint(code, at, 1, canvas, row_bytes)
        if at != words[HEAD_WORDS + frame]:
            return False
    return True
