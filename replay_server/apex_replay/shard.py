"""Proportional prioritized replay (Schaul et al. 2016): one method for each call on it.

A method checks its whole request first, so one that raises ValueError has changed nothing.
"""

import grpc
import numpy as np

from apex_core.arrays import Array
from apex_core.config import MAX_FETCH_SAMPLES
from apex_core.experience import chunks
from apex_core.replay import replay_pb2 as pb
from apex_core.replay.protocol import MAX_INSERT_TRANSITIONS, ReplayError
from apex_core.system.memory import INDEX_BYTES, in_units, usable_bytes
from apex_replay.storage import ChunkStore
from apex_replay.sum_tree import SumTree

_PAGE_BYTES = 2**20
_FEWEST_PAGES = 128  # For a full shard, so that pages can be dealt evenly to more shards.
_LARGEST_PRIORITY = float(np.finfo(np.float32).max)


class Shard:
    def __init__(self, request: pb.ConfigureRequest) -> None:
        ring_bytes = _ring_bytes(request)
        if not 0 <= request.alpha <= 1:
            raise ValueError("alpha must be between 0 and 1")
        self.incarnation = request.incarnation
        self._spec = chunks.ChunkSpec.model_validate_json(request.chunk_spec)
        self._alpha = request.alpha
        self._store = ChunkStore(self._spec, request.capacity, ring_bytes)
        self._tree = SumTree(request.capacity)
        self._random = np.random.default_rng(request.seed)
        self._last_sequences: dict[tuple[int, int], int] = {}
        self._stale_updates = self._repeated_inserts = self._restored = 0
        self._allowance = request.allowance if request.HasField("allowance") else None

    def insert(self, request: pb.InsertRequest) -> pb.InsertReply:
        writer = request.writer, request.writer_incarnation
        if request.sequence <= self._last_sequences.get(writer, -1):
            self._repeated_inserts += 1
            return pb.InsertReply(stored=True)
        # Any allowance left admits a whole insert, so none is ever too large to get in.
        used_up = self._allowance is not None and self._store.inserted >= self._allowance
        if used_up and not request.draining:
            return pb.InsertReply(stored=False)
        self._append(request.chunks, _checked(request.priorities, np.float32) ** self._alpha)
        self._last_sequences[writer] = request.sequence
        return pb.InsertReply(stored=True)

    def sample(self, request: pb.SampleRequest) -> pb.SampleReply:
        if request.count > MAX_FETCH_SAMPLES:
            raise ValueError(f"at most {MAX_FETCH_SAMPLES} samples can be drawn at once")
        if request.count and not self._tree.total:
            raise ReplayError("there is nothing to sample yet", grpc.StatusCode.UNAVAILABLE)
        slots = self._tree.find(self._random.random(request.count))
        windows, frame_counts, code, memories = self._store.gather(slots)
        if request.HasField("allowance"):
            self.allow(request.allowance)
        return pb.SampleReply(
            status=self.stats(),
            counters=self._store.counters_of(slots).tobytes(),
            probabilities=(self._tree.masses[slots] / self._tree.total).tobytes(),
            windows=windows.tobytes(),
            frame_counts=frame_counts.tobytes(),
            code=code.tobytes(),
            memories=memories.tobytes(),
        )

    def update(self, request: pb.UpdateRequest) -> pb.Status:
        counters = np.frombuffer(request.counters, np.int64)
        priorities = _checked(request.priorities, np.float32)
        if len(counters) != len(priorities):
            raise ValueError(f"{len(counters)} items came with {len(priorities)} priorities")
        live = (self._store.oldest <= counters) & (counters < self._store.inserted)
        live &= request.incarnation == self.incarnation
        self._stale_updates += len(live) - int(live.sum())
        self._tree.set(counters[live] % self._store.capacity, priorities[live] ** self._alpha)
        return self.stats()

    def allow(self, request: pb.Allowance) -> pb.Status:
        if request.incarnation == self.incarnation:
            self._allowance = request.inserted if request.HasField("inserted") else None
        return self.stats()

    def stats(self, _: pb.Empty | None = None) -> pb.Status:
        return pb.Status(
            inserted=self._store.inserted,
            size=self._store.size,
            bytes=self._store.bytes + INDEX_BYTES * self._store.size,
            mass=self._tree.total,
            stale_updates=self._stale_updates,
            repeated_inserts=self._repeated_inserts,
            evicted_for_bytes=self._store.evicted_for_bytes,
            incarnation=self.incarnation,
            restored=self._restored,
        )

    def snapshot(self, request: pb.SnapshotRequest) -> pb.SnapshotPage:
        start = end = max(request.start, self._store.oldest)
        if start < self._store.inserted and not self._store.starts_chunk(start):
            raise ValueError("a page must start where a chunk does")
        data = bytearray()
        most = min(-(-self._store.capacity // _FEWEST_PAGES), MAX_INSERT_TRANSITIONS // 2)
        while (
            end < min(request.stop, self._store.inserted, start + most) and len(data) < _PAGE_BYTES
        ):
            chunk = self._store.chunk_at(end)
            data += chunk.data
            end += int(chunk[chunks.TRANSITIONS])
        masses = self._tree.masses[self._slots(start, end)] if data else np.empty(0)
        return pb.SnapshotPage(chunks=bytes(data), masses=masses.tobytes(), next=end)

    def restore(self, request: pb.SnapshotPage) -> pb.Status:
        masses = _checked(request.masses, np.float64)
        self._append(request.chunks, masses)
        self._restored += len(masses)
        return self.stats()

    def _append(self, data: bytes, masses: Array) -> None:
        store, transitions = self._store, len(masses)
        parts = chunks.split(self._spec, data, transitions)
        if not all(map(store.fits, parts)):
            raise ValueError("a chunk is too large for this shard")

        oldest_before = store.oldest
        for chunk in parts:
            store.append(chunk)
        kept = min(transitions, store.size)
        self._tree.set(self._slots(oldest_before, store.oldest), 0.0)
        slots = self._slots(store.inserted - kept, store.inserted)
        self._tree.set(slots, masses[transitions - kept :] * store.start_stretches(slots))

    def _slots(self, start: int, stop: int) -> Array:
        return np.arange(start, stop) % self._store.capacity


def _ring_bytes(request: pb.ConfigureRequest) -> int:
    """What the byte budget leaves for chunks."""
    memory = usable_bytes()
    budget = request.max_bytes or memory // 2 // max(1, request.shard_count)
    if budget > memory:
        raise ValueError(f"its budget is {in_units(budget)}, and it has {in_units(memory)}")
    index = request.capacity * INDEX_BYTES
    if not 0 < index < budget:
        raise ValueError(
            f"the index of {request.capacity:,} transitions needs {in_units(index)}, "
            f"and its budget is {in_units(budget)}"
        )
    return budget - index


def _checked(data: bytes, dtype: type[np.floating]) -> Array:
    values = np.frombuffer(data, dtype)
    if len(values) > MAX_INSERT_TRANSITIONS:
        raise ValueError(f"at most {MAX_INSERT_TRANSITIONS} priorities can be sent at once")
    if not ((values >= 0) & (values <= _LARGEST_PRIORITY)).all():
        raise ValueError("priorities must be finite and not negative")
    return values.astype(np.float64)
