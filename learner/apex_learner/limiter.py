"""Holds the ratio of samples to inserts, in both directions.

There is one limiter, in the learner: limiters in the shards would deadlock when their masses
differ. It never blocks. It tells the learner to wait, and works out how many inserts each shard
may accept; a shard that refuses inserts is what makes the actors wait.
"""

import math
from collections.abc import Sequence

from apex_core.replay.replay_pb2 import Allowance, Status


class RateLimiter:
    """After warm-up it keeps  samples / ratio ≤ inserts ≤ samples / ratio + slack.

    Each shard may pass the upper bound by one insert call. Counts start when warm-up ends, so
    neither warm-up nor a restored replay is a debt to be paid in updates.
    """

    def __init__(
        self, samples_per_insert: float | None, warm_up_inserts: int, slack_inserts: int
    ) -> None:
        self._ratio = samples_per_insert
        self._warm_up_inserts = warm_up_inserts
        self._slack_inserts = slack_inserts
        self.writer_slack_inserts = 0  # Further slack, which follows the number of actors.
        self._shards: list[Status] = []
        self._baseline: int | None = None
        self._samples = 0

    @property
    def warming_up(self) -> bool:
        return self._baseline is None

    @property
    def _inserted(self) -> int:
        return sum(shard.inserted for shard in self._shards)

    def observe(self, shards: Sequence[Status]) -> None:
        """Take note of each shard's newest status."""
        if self._baseline is not None:
            # What a shard lost in a restart, or got from a snapshot, earns and costs no samples.
            for old, new in zip(self._shards, shards, strict=True):
                if not old.incarnation:  # It had not answered before.
                    self._baseline += new.inserted
                elif new.incarnation != old.incarnation:
                    self._baseline += new.restored - old.inserted
                else:
                    self._baseline += new.restored - old.restored
        self._shards = list(shards)
        if self._inserted < self._warm_up_inserts:
            self._baseline, self._samples = None, 0
        elif self._baseline is None:
            self._baseline = self._inserted

    def take(self, samples: int) -> bool:
        """Count `samples` as drawn and return True, or return False: wait."""
        if self._baseline is None:
            return False
        if self._ratio is not None:
            if samples > self._ratio * self._slack_inserts:
                raise ValueError("the slack must cover one draw, or both sides could wait for ever")
            if self._samples + samples > self._ratio * (self._inserted - self._baseline):
                return False
        self._samples += samples
        return True

    def refund(self, samples: int) -> None:
        """For samples that were taken, and never came."""
        self._samples = max(0, self._samples - samples)

    def allowances(self) -> list[Allowance]:
        """For each shard, the count below which it may accept inserts."""
        if self._ratio is None:
            return [Allowance(incarnation=shard.incarnation) for shard in self._shards]
        baseline = self._warm_up_inserts if self._baseline is None else self._baseline
        limit = baseline + self._samples / self._ratio + self._slack_inserts
        limit += self.writer_slack_inserts
        # Every shard gets some of any room, since an actor's retry cannot move to another.
        share = math.ceil(max(0, limit - self._inserted) / len(self._shards))
        return [
            Allowance(inserted=shard.inserted + share, incarnation=shard.incarnation)
            for shard in self._shards
        ]
