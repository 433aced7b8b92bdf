"""Caps the learner's speed, so that an experiment can hold it while the actors' varies."""

import time

_CATCH_UP_S = 0.25  # Makes up for waits that ran over, and never for a long pause.


class Pace:
    def __init__(self, updates_per_s: float | None) -> None:
        self._period_s = 1 / updates_per_s if updates_per_s else 0
        self._due = 0.0
        self.refusals = 0

    def take(self) -> bool:
        """Count an update and return True, or return False: wait."""
        if (now := time.monotonic()) < self._due:
            self.refusals += 1
            return False
        self._due = max(self._due, now - _CATCH_UP_S) + self._period_s
        return True
