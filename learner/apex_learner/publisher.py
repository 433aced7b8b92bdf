"""Sends the policy to the weight store, in the background."""

import math
import time
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from apex_core.nn.policy import policy_file
from apex_core.policy_file import PolicyInfo
from apex_core.weights import Version, Weights, WeightStore
from apex_learner.trainer import Trainer


@dataclass
class Publisher:
    trainer: Trainer
    store: WeightStore
    info: PolicyInfo
    incarnation: int
    period_updates: int
    shortest_period_s: float  # A GPU would otherwise publish far faster than anyone fetches.
    executor: Executor

    def __post_init__(self) -> None:
        self._job: Future[None] | None = None
        self._last_update = self._last_time = -math.inf

    def publish_if_due(self, frames: int) -> None:
        if self._job is not None:
            if not self._job.done():
                return
            self._job.result()
        updates, now = self.trainer.updates, time.monotonic()
        if (
            updates - self._last_update < self.period_updates
            or now - self._last_time < self.shortest_period_s
        ):
            return
        self._last_update, self._last_time = updates, now
        weights = self.trainer.download(self.trainer.policy.state_dict())
        version, info = Version(self.incarnation, updates), self._describe(frames)
        self._job = self.executor.submit(
            lambda: self.store.publish(Weights(version, policy_file(weights(), info)))
        )

    def policy_file(self, frames: int) -> bytes:
        return policy_file(self.trainer.policy.state_dict(), self._describe(frames))

    def _describe(self, frames: int) -> PolicyInfo:
        return self.info.model_copy(update={"frames": frames, "updates": self.trainer.updates})
