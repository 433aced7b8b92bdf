"""Keeps the shards in service. One that comes back blank gets its last snapshot, whoever ran it."""

import functools
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass

import grpc

from apex_core import seeds
from apex_core.errors import UsageError
from apex_core.replay.client import ShardClient
from apex_core.replay.protocol import LEASE_S, ReplayError
from apex_core.replay.replay_pb2 import Status
from apex_core.system.signals import StopRequested
from apex_dqn.run.checkpoints import Checkpoints, ShardPages
from apex_dqn.runtime.messages import Launch, Role
from apex_dqn.training.outages import Outage

_log = logging.getLogger(__name__)


@dataclass
class ReplayKeeper:
    launch: Launch
    shards: Sequence[ShardClient]
    checkpoints: Checkpoints
    budget_bytes: int | None
    next_incarnation: Callable[[], int]
    check_stop: Callable[[], None]
    executor: Executor

    def __post_init__(self) -> None:
        self._returns: Counter[int] = Counter()  # By shard.
        self._answers: list[Status | ReplayError] = []
        self._serving: dict[int, Status] = {}
        self._restoring: dict[int, Future[None]] = {}
        self._outage = Outage("all of replay", self.launch.config.placement.outage_timeout_s)

    def start(self) -> None:
        for index in range(len(self.shards)):
            self._claim(index)
        # The checkpoint has just been verified.
        list(self.executor.map(lambda i: self._restore(i, verify=False), range(len(self.shards))))

    def poll(self) -> list[Status]:
        """The statuses of the shards that are in service."""
        self._answers = list(self.executor.map(_ask, self.shards))
        before, self._serving = self._serving, {}
        for index, answer in enumerate(self._answers):
            if isinstance(answer, Status) and index not in self._restoring:
                self._serving[index] = answer
            elif index in before:
                _log.warning(f"Shard {index} is out of service.")
        return list(self._serving.values())

    def restore_blank_shards(self) -> None:
        """Raises GaveUpError once no shard has been in service for too long."""
        for index, job in list(self._restoring.items()):
            if job.done() and not _was_cut_short(job):
                del self._restoring[index]
                self._returns[index] += 1
                _log.info(f"Shard {index} is back, with its last snapshot.")
        serving = self.poll()
        for index, answer in enumerate(self._answers):
            if self._needs_snapshot(index, answer):
                incarnation = self.next_incarnation()
                self._restoring[index] = self.executor.submit(self._bring_back, index, incarnation)
        errors = (str(answer) for answer in self._answers if isinstance(answer, ReplayError))
        self._outage.note(None if serving else next(errors, None))
        self._outage.check()

    def with_shard_state(self, role: Role) -> Role:
        """A shard works once it has its replay. Only here are a user's servers seen to restart."""
        if role.role != "shard":
            return role
        restarts = max(role.restarts, self._returns[role.index])
        return role._replace(
            restarts=restarts, working=role.working and role.index in self._serving
        )

    def snapshots(self) -> list[ShardPages | None]:
        """For each shard, as of the last `poll`: None unless it was in service."""
        return [
            functools.partial(shard.snapshot, self._serving[i]) if i in self._serving else None
            for i, shard in enumerate(self.shards)
        ]

    def _claim(self, index: int) -> None:
        """A launch of this run that was killed a moment ago still holds the shard, for a while."""
        deadline = time.monotonic() + LEASE_S + 1
        while True:
            try:
                return self._configure(index, self.launch.incarnation)
            except ReplayError as error:
                if error.code != grpc.StatusCode.ALREADY_EXISTS or time.monotonic() > deadline:
                    raise UsageError(str(error)) from None
            self.check_stop()
            time.sleep(0.5)

    def _needs_snapshot(self, index: int, answer: Status | ReplayError) -> bool:
        is_blank = isinstance(answer, ReplayError) and answer.code == grpc.StatusCode.NOT_FOUND
        if (earlier := self._restoring.get(index)) is None:
            return is_blank
        is_reachable = is_blank or isinstance(answer, Status)
        return is_reachable and earlier.done() and _was_cut_short(earlier)

    def _bring_back(self, index: int, incarnation: int) -> None:
        self._configure(index, incarnation)
        self._restore(index, verify=True)

    def _configure(self, index: int, incarnation: int) -> None:
        config, count = self.launch.config, len(self.shards)
        random = seeds.generator(config.seed, seeds.Stream.SHARD, incarnation, index)
        self.shards[index].configure(
            capacity=len(range(index, config.replay.capacity, count)),
            alpha=config.replay.alpha,
            seed=int(random.integers(2**63)),
            incarnation=incarnation,
            # With a limiter, nothing gets in until the learner allows it.
            allowance=None if config.replay.samples_per_insert is None else 0,
            max_bytes=self.budget_bytes and self.budget_bytes // count,
            shard_count=count,
        )

    def _restore(self, index: int, verify: bool) -> None:
        for page in self.checkpoints.pages(index, len(self.shards), verify):
            self.check_stop()
            self.shards[index].restore(page)


def _ask(shard: ShardClient) -> Status | ReplayError:
    try:
        return shard.stats()
    except ReplayError as error:
        if not error.is_transient:
            raise
        return error


def _was_cut_short(job: Future[None]) -> bool:
    """By the shard going down again, its checkpoint being pruned, or a stop. Raises the rest."""
    error = job.exception()
    if isinstance(error, FileNotFoundError | StopRequested) or (
        isinstance(error, ReplayError) and error.is_transient
    ):
        return True
    job.result()
    return False
