"""Sends an actor's chunks to the shards in turn, without making the actor wait for replies."""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from typing import NamedTuple

from apex_core.experience.chunks import Chunks, join
from apex_core.replay.client import ShardClient
from apex_core.replay.protocol import ReplayError

INSERT_TRANSITIONS = 256  # A call costs as much as several steps, so chunks share one.
_MOST_TRANSITIONS, _MOST_BYTES = 16 * INSERT_TRANSITIONS, 2**24  # No chunk is added past these.
_QUEUE_TRANSITIONS = 4 * INSERT_TRANSITIONS


class _Insert(NamedTuple):
    chunks: Chunks
    sequence: int
    shard_is_down: bool = False
    was_draining: bool = False  # When the shard was found to be down.


class ChunkWriter:
    """One insert is under way at a time. It is retried on the same shard, which drops repeats.

    A shard that is down keeps its insert waiting, and loses its turn until that is stored.
    Only when the actor finishes does the insert go to another shard.
    """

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
        self._turn = index
        self._attempts: dict[int, tuple[_Insert, Future[_Insert | None]]] = {}  # By shard.
        self._draining = False
        self._given_up: set[int] = set()  # Shards that were down while draining.
        self.failure: str | None = None  # Of the last attempt, if its shard was down.
        self.dropped = 0  # Transitions that `drain` could not send.

    def add(self, chunks: Sequence[Chunks]) -> None:
        self._queue.extend(chunks)
        self._queued_transitions += sum(len(chunk.priorities) for chunk in chunks)
        self._advance()

    def has_room(self) -> bool:
        self._advance()
        return self._queued_transitions < _QUEUE_TRANSITIONS

    def drain(self, patience_s: float) -> None:
        """Send all that is left, whatever the limiter allows."""
        self._draining, deadline = True, time.monotonic() + patience_s
        while (self._queue or self._attempts) and time.monotonic() < deadline:
            self._advance()
            time.sleep(0.001)
        under_way = (insert.chunks for insert, _ in self._attempts.values())
        self.dropped += sum(len(chunks.priorities) for chunks in (*self._queue, *under_way))

    def _advance(self) -> None:
        for shard, (_, attempt) in list(self._attempts.items()):
            if attempt.done():
                del self._attempts[shard]
                if again := attempt.result():
                    self._retry(shard, again)
        if (
            self._queued_transitions >= (1 if self._draining else INSERT_TRANSITIONS)
            and all(insert.shard_is_down for insert, _ in self._attempts.values())
            and len({*self._attempts, *self._given_up}) < len(self._shards)
        ):
            self._sequence += 1
            self._start(self._next_shard(), _Insert(self._take(), self._sequence))

    def _retry(self, shard: int, insert: _Insert) -> None:
        has_another = len({shard, *self._given_up}) < len(self._shards)
        if insert.shard_is_down and insert.was_draining and has_another:
            self._given_up.add(shard)
            self._queue.appendleft(insert.chunks)
            self._queued_transitions += len(insert.chunks.priorities)
        else:
            self._start(shard, insert)

    def _next_shard(self) -> int:
        while True:
            self._turn = (self._turn + 1) % len(self._shards)
            if self._turn not in self._attempts and self._turn not in self._given_up:
                return self._turn

    def _take(self) -> Chunks:
        parts, transitions, size = [], 0, 0
        while self._queue and transitions < _MOST_TRANSITIONS and size < _MOST_BYTES:
            parts.append(chunk := self._queue.popleft())
            transitions, size = transitions + len(chunk.priorities), size + len(chunk.data)
        self._queued_transitions -= transitions
        return join(parts)

    def _start(self, shard: int, insert: _Insert) -> None:
        attempt = self._executor.submit(self._send, self._shards[shard], insert)
        self._attempts[shard] = insert, attempt

    def _send(self, shard: ShardClient, insert: _Insert) -> _Insert | None:
        """Returns the insert if it must be sent again."""
        sender = self._index, self._incarnation, insert.sequence
        try:
            is_stored, self.failure = shard.insert(insert.chunks, *sender, self._draining), None
            if is_stored:
                return None
            insert = insert._replace(shard_is_down=False)
        except ReplayError as error:
            if not error.is_transient:
                raise
            insert = insert._replace(shard_is_down=True, was_draining=self._draining)
            self.failure = str(error)
        time.sleep(self._retry_s)
        return insert
