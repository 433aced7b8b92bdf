"""Sends the policy to the weight store, in the background."""

import math
import time
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from apex_core.nn.policy import in_half_precision, policy_file
from apex_core.weights.policy_file import PolicyInfo
from apex_core.weights.store import NO_VERSION, Version, Weights, WeightStore, WeightStoreError
from apex_learner.trainer import Download, Trainer

_REPEAT_PERIOD_S = 5  # A store that restarts empty gets the weights back, though nothing is new.


@dataclass
class Publisher:
    trainer: Trainer
    store: WeightStore
    info: PolicyInfo
    incarnation: int
    period_updates: int
    shortest_period_s: float  # A GPU would otherwise publish far faster than anyone fetches.
    bytes_per_s: float  # For all nodes together. Each fetches a version once at most.
    executor: Executor

    nodes: int = 1
    failure: str | None = None  # Why the last attempt did not reach the store.

    def __post_init__(self) -> None:
        self._job: Future[None] | None = None
        self._last_update = self._last_time = -math.inf
        self._newest = Weights(NO_VERSION, b"")

    def publish_if_due(self, frames: int) -> None:
        if self._job is not None:
            if not self._job.done():
                return
            self._job.result()
        updates, now = self.trainer.updates, time.monotonic()
        broadcast_s = self.nodes * len(self._newest.policy) / self.bytes_per_s
        if now - self._last_time < max(self.shortest_period_s, broadcast_s):
            return
        if updates - self._last_update >= self.period_updates:
            self._last_update, self._last_time = updates, now
            download = self.trainer.download(in_half_precision(self.trainer.policy.state_dict()))
            self._job = self.executor.submit(self._publish, download, self._describe(frames))
        elif now - self._last_time >= _REPEAT_PERIOD_S:
            self._last_time = now
            self._job = self.executor.submit(self._send)

    def policy_file(self, frames: int) -> bytes:
        return policy_file(self.trainer.policy.state_dict(), self._describe(frames))

    def _publish(self, download: Download, info: PolicyInfo) -> None:
        version = Version(self.incarnation, info.updates)
        self._newest = Weights(version, policy_file(download(), info))
        self._send()

    def _send(self) -> None:
        try:
            self.store.publish(self._newest)
            self.failure = None
        except WeightStoreError as error:
            self.failure = str(error)

    def _describe(self, frames: int) -> PolicyInfo:
        return self.info.model_copy(update={"frames": frames, "updates": self.trainer.updates})
