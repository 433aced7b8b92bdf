"""Sends an actor's chunks to the shards in turn, without making the actor wait for replies."""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor, Future

from apex_core.chunks import Chunks, join
from apex_core.replay.client import ShardClient
from apex_core.replay.protocol import ReplayError

INSERT_TRANSITIONS = 256  # A call costs as much as several steps, so chunks share one.
_MAX_INSERT_TRANSITIONS = 16 * INSERT_TRANSITIONS
_QUEUE_TRANSITIONS = 4 * INSERT_TRANSITIONS


class ChunkWriter:
    """One insert is under way at a time. It is retried on the same shard, which drops repeats."""

    def __init__(
        self,
        shards: Sequence[ShardClient],
        index: int,
        incarnation: int,
        executor: Executor,
        retry_s: float,
    ) -> None:
        self._shards = shards
        self._index = index
        self._incarnation = incarnation
        self._executor = executor
        self._retry_s = retry_s
        self._queue: deque[Chunks] = deque()
        self._queued_transitions = 0
        self._sequence = 0
        self._attempt: Future[Chunks | None] | None = None

    def add(self, chunks: Sequence[Chunks]) -> None:
        self._queue.extend(chunks)
        self._queued_transitions += sum(len(chunk.priorities) for chunk in chunks)
        self._advance()

    def has_room(self) -> bool:
        self._advance()
        return self._queued_transitions < _QUEUE_TRANSITIONS

    def _advance(self) -> None:
        if self._attempt is not None:
            if not self._attempt.done():
                return
            if (refused := self._attempt.result()) is not None:
                self._attempt = self._executor.submit(self._send, refused)
                return
            self._attempt = None
        if self._queued_transitions >= INSERT_TRANSITIONS:
            self._sequence += 1
            self._attempt = self._executor.submit(self._send, self._take())

    def _take(self) -> Chunks:
        parts, transitions = [], 0
        while self._queue and transitions < _MAX_INSERT_TRANSITIONS:
            parts.append(self._queue.popleft())
            transitions += len(parts[-1].priorities)
        self._queued_transitions -= transitions
        return join(parts)

    def _send(self, chunks: Chunks) -> Chunks | None:
        """Returns the chunks if they must be sent again."""
        shard = self._shards[(self._index + self._sequence) % len(self._shards)]
        try:
            if shard.insert(chunks, self._index, self._incarnation, self._sequence):
                return None
        except ReplayError as error:
            if not error.is_transient:
                raise
        time.sleep(self._retry_s)
        return chunks
