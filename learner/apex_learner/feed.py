"""Keeps the learner supplied: fetches and decodes batches, and returns their priorities."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, wait
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from apex_core.arrays import Array
from apex_core.config import ReturnsConfig
from apex_core.errors import RunError
from apex_core.experience.frames import FrameLayout
from apex_core.experience.priorities import Prioritizer
from apex_core.experience.returns import typical_reward
from apex_core.nn.batch import Stretches
from apex_core.replay.client import ShardClient
from apex_core.replay.protocol import unless_down
from apex_core.replay.replay_pb2 import Allowance, Status
from apex_core.replay.writer import INSERT_TRANSITIONS
from apex_learner import sampler
from apex_learner.buffers import fill_steps
from apex_learner.limiter import RateLimiter

_LONGEST_WAIT_S = 0.5  # So that a learner that waits for a shard is not taken for frozen.


class Fetch(NamedTuple):
    batches: Stretches  # Every tensor has a leading axis of batches.
    samples: sampler.Samples
    played: Array  # [batches, time, stretch]: false for padding.
    typical_reward: tuple[float, int] = 1.0, 0  # And how many rewards that is of.


@dataclass
class Feed:
    """Each buffer goes round: filled in the background, learned from, given back.

    The limiter and the random stream are touched by the learner's thread alone.
    """

    shards: Sequence[ShardClient]
    demos: ShardClient | None  # It supplies the recorded stretches of every batch.
    limiter: RateLimiter
    layout: FrameLayout
    buffers: Sequence[Stretches]
    returns: ReturnsConfig
    beta: Callable[[int], float]  # By the count of updates.
    prioritizer: Prioritizer
    executor: Executor
    calls: Executor  # For the calls that the jobs of `executor` wait for.
    random: np.random.Generator

    waited_s: float = 0.0  # For fetches that were under way, while the device had no work.

    def __post_init__(self) -> None:
        self._statuses = [Status() for _ in self.shards]
        self._masses = [0.0] * len(self.shards)  # Zero for a shard that is down.
        self._fetch_steps = self.buffers[0].returns.numel()
        self._fetch_stretches = self.buffers[0].returns[:, 0].numel()
        # A free buffer comes with the job that may still be reading it.
        self._free: deque[tuple[Stretches, Future[None] | None]]
        self._free = deque((buffer, None) for buffer in self.buffers)
        self._filling: deque[Future[Fetch]] = deque()
        self._asking: Future[list[Status | None]] | None = None
        self._device_idle: Future[float] = Future()  # When it finished the newest fetch.
        self._device_idle.set_result(0)
        self.limiter.observe(self._statuses)

    def take(self, updates: int) -> Fetch | None:
        """The next fetch, or None if there is none yet."""
        self._start_fetches(updates)
        if not self._filling:
            self._ask_shards()
            self._start_fetches(updates)
        if not self._filling:
            return None
        start = time.perf_counter()
        ready = wait([self._filling[0]], _LONGEST_WAIT_S).done
        if self._device_idle.done():
            idle_since = max(start, self._device_idle.result())
            self.waited_s += time.perf_counter() - idle_since
        if not ready:
            return None
        fetch = self._filling.popleft().result()
        self._observe(fetch.samples.statuses[: len(self.shards)])
        self.limiter.refund(self._fetch_steps - int(fetch.played.sum()))
        if fetch.samples.is_whole:
            return fetch
        self._free.append((fetch.batches, None))
        return None

    def expect_writers(self, count: int) -> None:
        """Leave room for an insert from every actor."""
        self.limiter.writer_slack_inserts = count * INSERT_TRANSITIONS

    def give_back(self, fetch: Fetch, errors: Callable[[], Array]) -> None:
        """`errors` is called in the background, and may wait there for the device."""
        self._device_idle = idle = Future[float]()
        job = self.executor.submit(self._send_priorities, fetch, errors, idle)
        self._free.append((fetch.batches, job))

    def _ask_shards(self) -> None:
        """Renew their allowances, and hear what has been inserted."""
        if self._asking is None:
            self._asking = self.executor.submit(self._allow, self.limiter.allowances())
        if wait([self._asking], _LONGEST_WAIT_S).done:
            self._observe(self._asking.result())
            self._asking = None

    def _allow(self, allowances: Sequence[Allowance]) -> list[Status | None]:
        pairs = zip(self.shards, allowances, strict=True)
        return list(self.calls.map(lambda pair: unless_down(pair[0].allow, pair[1]), pairs))

    def _observe(self, statuses: Sequence[Status | None]) -> None:
        for index, status in enumerate(statuses):
            if status is None:
                self._masses[index] = 0
            else:  # Fetches overlap, so a later one may bring an older status.
                newest = self._statuses[index] = max(status, self._statuses[index], key=_age)
                self._masses[index] = newest.mass
        self.limiter.observe(self._statuses)

    def _start_fetches(self, updates: int) -> None:
        while self._free and any(self._masses) and self.limiter.take(self._fetch_steps):
            plan = sampler.plan(self._masses, self._fetch_stretches, self.random)
            arguments = *self._free.popleft(), plan, self.limiter.allowances(), self.beta(updates)
            self._filling.append(self.executor.submit(self._fill, *arguments))

    def _fill(
        self,
        buffer: Stretches,
        last_reader: Future[None] | None,
        plan: sampler.Plan,
        allowances: Sequence[Allowance],
        beta: float,
    ) -> Fetch:
        if last_reader is not None:
            last_reader.result()
        samples = self._draw(buffer, plan, allowances)
        if not samples.is_whole:
            return Fetch(buffer, samples, np.zeros(0, bool))
        played = fill_steps(buffer, samples, self.returns, beta)
        unit = typical_reward(samples.windows["reward"], self.returns)
        return Fetch(buffer, samples, played, unit)

    def _draw(
        self, buffer: Stretches, plan: sampler.Plan, allowances: Sequence[Allowance]
    ) -> sampler.Samples:
        """Fills the buffer's observations and masks."""
        stacks, shards = buffer.observations.movedim(3, -1).numpy(), self.shards
        if self.demos:
            shards, allowances = [*shards, self.demos], [*allowances, Allowance()]
            plan = sampler.reserve(plan, len(buffer.actions), buffer.recorded)
        if not self.layout.is_packed:
            return sampler.draw(shards, plan, allowances, stacks, self.calls)
        frames = np.zeros((*stacks.shape[:3], self.layout.stored.frame_bytes), np.uint8)
        samples = sampler.draw(shards, plan, allowances, frames, self.calls)
        _, masks = self.layout.unpack(frames.reshape(-1, frames.shape[3]), stacks)
        if buffer.masks is not None:
            buffer.masks.flatten(0, 2).numpy()[:] = masks
        return samples

    def _send_priorities(
        self, fetch: Fetch, errors: Callable[[], Array], idle: Future[float]
    ) -> None:
        arrived = errors()
        idle.set_result(time.perf_counter())
        by_time = (each.swapaxes(0, 1) for each in (arrived, fetch.played))
        priorities = self.prioritizer(*by_time).reshape(-1)
        if not np.isfinite(priorities).all():
            raise RunError("training diverged: the loss is not finite")
        sampler.update(fetch.samples.ids, priorities, self.calls)


def _age(status: Status) -> tuple[int, int]:
    return status.incarnation, status.inserted
