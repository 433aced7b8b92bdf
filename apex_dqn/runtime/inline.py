"""Every role in turn, in this process: the same classes, with no Ray, sockets or clocks."""

import contextlib
import functools
import os
import socket
import time
from collections.abc import Iterator

from apex_core import seeds
from apex_core.errors import UsageError
from apex_core.nn.threads import torch_threads
from apex_core.replay.client import ShardClient
from apex_core.system.cpus import usable_cpus
from apex_core.user import scalars
from apex_core.weights.store import MemoryWeightStore, WeightStore
from apex_dqn.preflight.placement import Placement
from apex_dqn.runtime import reports
from apex_dqn.runtime.assembly import Assembly
from apex_dqn.runtime.messages import Launch, LearnerStart, Orders, Report, Role, SavedLearner
from apex_replay.service import ShardService

_ROUNDS_PER_ADVANCE = 8
_EVALUATOR_STEP_SHARE = 0.1
_MOST_THREADS = 8
_DRAIN_S = 60


class InlineCluster:
    has_learner = True

    def __init__(self, launch: Launch) -> None:
        settings = launch.config.placement
        threads = settings.learner_threads or min(settings.cpus or usable_cpus(), _MOST_THREADS)
        self.placement = Placement(settings.actors or 1, threads, evaluator_cpus=0)
        self.shards = [
            ShardClient(functools.partial(ShardService().call, launch.run_id), launch.chunk_spec)
            for _ in range(settings.shards)
        ]
        self.weight_store: WeightStore = MemoryWeightStore()
        counts = {"actor": self.placement.actors, "shard": settings.shards, "learner": 1}
        self.roles = [
            Role(role, index, socket.gethostname(), os.getpid())
            for role, count in (counts | {"evaluator": int(settings.evaluate)}).items()
            for index in range(count)
        ]
        self._config = launch.config
        self._assembly = Assembly(launch, self.placement, self.shards, self.weight_store)
        self._acting_s = 0.0
        scalars.collect()  # Whatever this process logged before is not this run's.

    def start_roles(self, learner: LearnerStart) -> str:
        self.learner = self._assembly.learner(learner)
        self.actors = [self._assembly.actor(index) for index in range(self.placement.actors)]
        self._evaluator = self._assembly.evaluator() if self._config.placement.evaluate else None
        return reports.describe_learner(self.learner)

    def resize(self, actors: int | None) -> None:
        raise UsageError("an --inline run has one process; resume it with another --actors")

    def advance(self, orders: Orders) -> list[Report]:
        self.learner.frames = orders.frames
        last_step = self._steps + orders.steps_left
        for _ in range(_ROUNDS_PER_ADVANCE):
            start = time.perf_counter()
            for actor in self.actors:
                if self._steps < last_step:
                    actor.step()
            self._acting_s += time.perf_counter() - start
            for _ in range(self._config.learner.fetch_batches):
                if not self.learner.step():
                    break
            self._evaluate(orders.evaluate_now)
        return [
            *map(reports.from_actor, self.actors),
            reports.from_learner(self.learner, self._acting_s),
            *([reports.from_evaluator(self._evaluator)] if self._evaluator else []),
        ]

    def pause(self, finish: bool) -> list[Report]:
        for actor in self.actors if finish else []:
            actor.finish(_DRAIN_S)
        return []

    def save_learner(self, frames: int) -> SavedLearner:
        return reports.save(self.learner, frames)

    def close(self) -> None:
        self._assembly.open_games.close()

    @property
    def _steps(self) -> int:
        return sum(actor.steps for actor in self.actors)

    def _evaluate(self, now: bool) -> None:
        if evaluator := self._evaluator:
            until = max(evaluator.steps + now, _EVALUATOR_STEP_SHARE * self._steps)
            while evaluator.steps < until and evaluator.step():
                pass


@contextlib.contextmanager
def inline_cluster(launch: Launch) -> Iterator[InlineCluster]:
    cluster = InlineCluster(launch)
    with (
        torch_threads(cluster.placement.learner_threads),
        seeds.seeded_globals(launch.config.seed, seeds.Stream.GAMES, launch.incarnation),
        contextlib.closing(cluster),
    ):
        yield cluster
