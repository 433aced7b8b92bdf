"""One shard, as the other roles see it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import grpc
import numpy as np

from apex_core.arrays import Array
from apex_core.experience import codec
from apex_core.experience.chunks import Chunks, ChunkSpec
from apex_core.replay import replay_pb2 as pb
from apex_core.replay.protocol import ReplayError

# Takes a method's name and request, and returns its reply: over gRPC, or by a plain call.
Transport = Callable[[str, Any], Any]


class Drawn(NamedTuple):
    """Samples from one shard, with their frames still compressed."""

    status: pb.Status
    counters: Array
    probabilities: Array
    windows: Array
    frame_counts: Array
    code: Array
    memories: Array


class ShardClient:
    def __init__(self, transport: Transport, spec: ChunkSpec) -> None:
        self.spec = spec
        self._call = transport
        self._window_dtype = np.dtype((spec.step_dtype, (spec.window,)))

    def configure(
        self,
        capacity: int,
        alpha: float,
        seed: int,
        incarnation: int,
        allowance: int | None,
        max_bytes: int | None = None,
        shard_count: int = 1,
    ) -> None:
        request = pb.ConfigureRequest(
            chunk_spec=self.spec.model_dump_json(),
            capacity=capacity,
            alpha=alpha,
            seed=seed,
            incarnation=incarnation,
            allowance=allowance,
            max_bytes=max_bytes,
            shard_count=shard_count,
        )
        self._call("Configure", request)

    def insert(
        self, chunks: Chunks, writer: int, incarnation: int, sequence: int, draining: bool = False
    ) -> bool:
        """Returns False if the shard's allowance is used up."""
        request = pb.InsertRequest(
            writer=writer,
            writer_incarnation=incarnation,
            sequence=sequence,
            chunks=chunks.data,
            priorities=chunks.priorities.astype(np.float32).tobytes(),
            draining=draining,
        )
        return bool(self._call("Insert", request).stored)

    def sample(self, count: int, allowance: pb.Allowance | None = None) -> Drawn:
        request = pb.SampleRequest(count=count, allowance=allowance)
        reply, spec = self._call("Sample", request), self.spec
        status = pb.Status()
        status.CopyFrom(reply.status)  # A sub-message would keep the whole reply in memory.
        return Drawn(
            status,
            np.frombuffer(reply.counters, np.int64).reshape(count),
            np.frombuffer(reply.probabilities, np.float64).reshape(count),
            np.frombuffer(reply.windows, self._window_dtype).reshape(count, spec.window),
            np.frombuffer(reply.frame_counts, np.uint16).reshape(count, spec.stacks),
            np.frombuffer(reply.code, np.uint8),
            np.frombuffer(reply.memories, np.float32).reshape(count, spec.memory_size),
        )

    def decode(self, drawn: Drawn, rows: Array, out: Array) -> None:
        """Expand the samples into `rows` of contiguous [batches, stacks, batch, *shape, stack]."""
        spec, (batches, _, batch, *_) = self.spec.observation, out.shape
        shape = batches, self.spec.stacks, batch, spec.frame_bytes * spec.stack
        if len(rows) != len(drawn.counters) or rows.max(initial=0) >= batches * batch:
            raise ValueError("each sample needs a row of the output")
        raw = np.frombuffer(out, np.uint8).reshape(shape)
        if not codec.decode_stacks(
            drawn.code, drawn.frame_counts, spec.row_bytes, spec.stack, rows, raw
        ):
            raise ReplayError("a replay shard sent malformed frames", grpc.StatusCode.DATA_LOSS)

    def update(self, incarnation: int, counters: Array, priorities: Array) -> None:
        request = pb.UpdateRequest(
            incarnation=incarnation,
            counters=counters.astype(np.int64).tobytes(),
            priorities=priorities.astype(np.float32).tobytes(),
        )
        self._call("Update", request)

    def allow(self, allowance: pb.Allowance) -> pb.Status:
        status: pb.Status = self._call("Allow", allowance)
        return status

    def stats(self) -> pb.Status:
        status: pb.Status = self._call("Stats", pb.Empty())
        return status

    def snapshot(self, as_of: pb.Status | None = None) -> Iterator[pb.SnapshotPage]:
        """What it held at that status, or now, oldest first. The shard serves on meanwhile."""
        now = self.stats()
        if as_of and as_of.incarnation != now.incarnation:
            raise ReplayError("the shard has been replaced", grpc.StatusCode.UNAVAILABLE)
        start, stop = 0, (as_of or now).inserted
        while start < stop:
            page = self._call("Snapshot", pb.SnapshotRequest(start=start, stop=stop))
            start = page.next
            yield page

    def restore(self, page: pb.SnapshotPage) -> None:
        self._call("Restore", page)

    def release(self) -> None:
        self._call("Release", pb.Empty())
