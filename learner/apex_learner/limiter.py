"""Holds the ratio of samples to inserts, in both directions.

There is one limiter, in the learner: limiters in the shards would deadlock when their masses
differ. It never blocks. It tells the learner to wait, and works out how many inserts each shard
may accept; a shard that refuses inserts is what makes the actors wait.
"""

import math
from collections.abc import Sequence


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
        self._inserted: Sequence[int] = ()
        self._baseline: int | None = None
        self._samples = 0

    @property
    def warming_up(self) -> bool:
        return self._baseline is None

    def observe(self, inserted: Sequence[int]) -> None:
        """Take note of each shard's count of transitions ever stored."""
        self._inserted = inserted
        if self._baseline is None and sum(inserted) >= self._warm_up_inserts:
            self._baseline = sum(inserted)

    def take(self, samples: int) -> bool:
        """Count `samples` as drawn and return True, or return False: wait."""
        if self._baseline is None:
            return False
        if self._ratio is not None:
            if samples > self._ratio * self._slack_inserts:
                raise ValueError("the slack must cover one draw, or both sides could wait for ever")
            if self._samples + samples > self._ratio * (sum(self._inserted) - self._baseline):
                return False
        self._samples += samples
        return True

    def allowances(self) -> list[int | None]:
        """For each shard, the count below which it may accept inserts."""
        if self._ratio is None:
            return [None] * len(self._inserted)
        baseline = self._warm_up_inserts if self._baseline is None else self._baseline
        limit = baseline + self._samples / self._ratio + self._slack_inserts
        # Every shard gets some of any room, since an actor's retry cannot move to another.
        share = math.ceil(max(0, limit - sum(self._inserted)) / len(self._inserted))
        return [inserted + share for inserted in self._inserted]
