"""Keeps chunks as they arrived, in a ring, and gathers the bytes that samples need."""

import mmap

import numpy as np

from apex_core.arrays import Array, Bytes, copy_bytes, kernel
from apex_core.experience.chunks import (
    HEAD_WORDS,
    SIZE_WORDS,
    STEPS,
    TRANSITIONS,
    ChunkSpec,
    Layout,
    offsets,
)
from apex_core.experience.codec import KEY_PERIOD_FRAMES, PADDING_BYTES
from apex_core.replay.protocol import MAX_REPLY_BYTES

_BLOCK_BYTES = 2**20  # Memory goes back to the system in these units.
_MOST_GATHERED_BYTES = MAX_REPLY_BYTES - 2**21  # The rest is for ids and probabilities.
_TOO_LARGE = "that many samples do not fit in a reply; lower learner.fetch_batches"


class ChunkStore:
    """Holds the transitions with counters in [oldest, inserted), and evicts by whole chunks.

    The ring is address space: a block takes memory when it is first written, and gives it back
    once the tail has passed. So a shard's memory follows how well its game compresses.
    Positions in the ring, like counters, only grow; both are wrapped where they are used.
    """

    def __init__(self, spec: ChunkSpec, capacity: int, max_bytes: int) -> None:
        self.capacity = capacity
        self.oldest = self.inserted = self.evicted_for_bytes = 0
        self._spec = spec
        self._ring_bytes = max(4, max_bytes // _BLOCK_BYTES) * _BLOCK_BYTES
        self._memory = mmap.mmap(-1, self._ring_bytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self._words = np.frombuffer(self._memory, np.uint32)
        self._head = self._freed = 0
        # For each transition: where its chunk starts, and its place in that chunk.
        self._positions = np.zeros(capacity, np.int64)
        self._places = np.zeros(capacity, np.uint16)

    @property
    def size(self) -> int:
        return self.inserted - self.oldest

    @property
    def bytes(self) -> int:
        return self._head - self._tail

    def fits(self, chunk: Array) -> bool:
        return bool(chunk[TRANSITIONS] <= self.capacity and chunk.nbytes <= self._ring_bytes // 4)

    def append(self, chunk: Array) -> None:
        """Store a well-formed chunk that `fits`."""
        transitions, position = int(chunk[TRANSITIONS]), self._head
        if position % self._ring_bytes + chunk.nbytes > self._ring_bytes:
            position += -position % self._ring_bytes  # A chunk is never split by the ring's end.
        while self.size + transitions > self.capacity:
            self._evict()
        while position + chunk.nbytes - self._freed > self._ring_bytes:
            self.evicted_for_bytes += self._evict()

        start = position % self._ring_bytes // 4
        self._words[start : start + chunk.size] = chunk
        places = np.arange(transitions)
        slots = (self.inserted + places) % self.capacity
        self._positions[slots], self._places[slots] = position, places
        self._head = position + chunk.nbytes
        self.inserted += transitions

    def chunk_at(self, counter: int) -> Array:
        """The chunk that holds a stored transition, as words."""
        start = self._positions[counter % self.capacity] % self._ring_bytes // 4
        chunk: Array = self._words[start : start + self._words[start + SIZE_WORDS]]
        return chunk

    def starts_chunk(self, counter: int) -> bool:
        return not self._places[counter % self.capacity]

    def start_stretches(self, slots: Array) -> Array:
        return np.asarray(self._places[slots] % self._spec.stride == 0)

    def counters_of(self, slots: Array) -> Array:
        return np.asarray(self.oldest + (slots - self.oldest) % self.capacity)

    def gather(self, slots: Array) -> tuple[Bytes, Array, Bytes, Bytes]:
        """The windows, frame counts, code and memories of the stretches in occupied slots."""
        starts = self._positions[slots] % self._ring_bytes
        places = self._places[slots].astype(np.int64)
        return _gather(self._words, starts, places, self._spec.stack_places, self._spec.layout)

    @property
    def _tail(self) -> int:
        return int(self._positions[self.oldest % self.capacity]) if self.size else self._head

    def _evict(self) -> int:
        transitions = int(self.chunk_at(self.oldest)[TRANSITIONS])
        self.oldest += transitions
        while self._freed + _BLOCK_BYTES <= self._tail:
            self._memory.madvise(mmap.MADV_DONTNEED, self._freed % self._ring_bytes, _BLOCK_BYTES)
            self._freed += _BLOCK_BYTES
        return transitions


@kernel
def _gather(
    words: Array, starts: Array, places: Array, stack_places: Array, layout: Layout
) -> tuple[Bytes, Array, Bytes, Bytes]:
    """Each stack needs the code from its key frame on, but for what the one before it covered."""
    count, stacks = starts.size, stack_places.size
    step_bytes, memory_bytes = layout.step_bytes, layout.memory_bytes
    room = _MOST_GATHERED_BYTES - count * (layout.window * step_bytes + memory_bytes + 2 * stacks)
    if room < 0:
        raise ValueError(_TOO_LARGE)
    ring = words.view(np.uint8)
    windows = np.zeros((count, layout.window * step_bytes), np.uint8)
    memories = np.empty((count, memory_bytes), np.uint8)
    frame_counts = np.empty((count, stacks), np.uint16)
    spans = np.empty((count * stacks, 2), np.int64)
    code_bytes = 0
    for i in range(count):
        head, place = starts[i] // 4, places[i]
        steps = int(words[head + STEPS])
        steps_at, memories_at, code_at = offsets(int(words[head + TRANSITIONS]), steps, layout)
        window = min(stack_places[-1], steps - place)
        window_at = starts[i] + steps_at + place * step_bytes
        copy_bytes(ring[window_at : window_at + window * step_bytes], windows[i])
        memory_at = starts[i] + memories_at + place // layout.stride * memory_bytes
        copy_bytes(ring[memory_at : memory_at + memory_bytes], memories[i])

        covered = 0
        for which in range(stacks):
            first = place + min(stack_places[which], window)  # A game's last stack is repeated.
            begin, end = max(covered, first - first % KEY_PERIOD_FRAMES), first + layout.stack
            span_start = int(words[head + HEAD_WORDS + begin - 1]) if begin else 0
            span_bytes = int(words[head + HEAD_WORDS + end - 1]) - span_start
            spans[stacks * i + which, 0] = starts[i] + code_at + span_start
            spans[stacks * i + which, 1] = span_bytes
            frame_counts[i, which] = end - begin
            code_bytes += span_bytes
            covered = end

    if code_bytes > room:
        raise ValueError(_TOO_LARGE)
    code = np.empty(code_bytes + PADDING_BYTES, np.uint8)
    at = 0
    for span in range(len(spans)):
        source, size = spans[span, 0], spans[span, 1]
        copy_bytes(ring[source : source + size], code[at:])
        at += size
    code[at:] = 0
    return windows, frame_counts, code, memories
