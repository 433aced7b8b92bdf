"""The Ray actors. Each holds one role, and lets it work for a short while per call.

They import torch themselves, when they need it, since the launcher and the shards load this too.
"""

import importlib
import math
import os
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import ray
import threadpoolctl

from apex_core.allocator import keep_freed_memory
from apex_core.replay.client import GrpcTransport, ShardClient
from apex_core.weights import WeightStore
from apex_dqn.cluster import EvaluatorReport, Launch, LearnerStart, Orders, Report
from apex_dqn.on_ray.weights import RayWeightStore
from apex_dqn.placement import Placement

if TYPE_CHECKING:
    from apex_actors.evaluator import Evaluator
    from apex_dqn.assembly import Assembly

_TURN_S = 0.4
_ACTOR_WAIT_S = 0.01
_LEARNER_WAIT_S = 0.03  # It asks every shard for news after each wait.
_EVALUATOR_WAIT_S = 0.1
_NICENESS = 5  # Where roles share cores, one slow learner would hold up all the others.


class Wiring(NamedTuple):
    """How to reach the other roles."""

    launch: Launch
    placement: Placement
    shard_addresses: list[str]
    weight_board: Any

    def shards(self) -> list[ShardClient]:
        launch = self.launch
        return [
            ShardClient(GrpcTransport(address, launch.token, launch.run_id), launch.chunk_spec)
            for address in self.shard_addresses
        ]

    def weight_store(self) -> WeightStore:
        if (url := self.launch.config.placement.redis) is None:
            return RayWeightStore(self.weight_board)
        from apex_core.redis_weights import RedisWeightStore

        return RedisWeightStore(url, self.launch.run_id)

    def assembly(self, threads: int) -> "Assembly":
        import torch

        from apex_dqn.assembly import Assembly

        threadpoolctl.threadpool_limits(1, "blas")
        torch.set_num_threads(threads)
        return Assembly(self.launch, self.placement, self.shards(), self.weight_store())


class Host:
    def __init__(self, home: str | None) -> None:
        keep_freed_memory()
        if home is not None:
            os.environ["HOME"] = home  # A private Ray was started with another.

    def locate(self) -> tuple[str, int]:
        return socket.gethostname(), os.getpid()

    def preload(self) -> None:
        importlib.import_module("apex_dqn.assembly")


class ShardHost(Host):
    def start(self, token: str) -> str:
        from apex_replay.server import ShardServer

        self._server = ShardServer(f"{ray.util.get_node_ip_address()}:0", token)
        return self._server.address


class ActorHost(Host):
    def start(self, wiring: Wiring, index: int) -> None:
        os.nice(_NICENESS)
        self._index, self._actors = index, wiring.placement.actors
        self._actor = wiring.assembly(threads=1).actor(index)

    def work(self, orders: Orders, reported_steps: int) -> Report:
        from apex_dqn import reports

        last_step = reported_steps + orders.steps_left / self._actors
        _take_turn(lambda: self._actor.steps < last_step and self._actor.step(), _ACTOR_WAIT_S)
        return reports.from_actor(self._index, self._actor)


class LearnerHost(Host):
    def start(self, wiring: Wiring, start: LearnerStart) -> str:
        from apex_dqn import reports

        self._learner = wiring.assembly(wiring.placement.learner_threads).learner(start)
        self._waited_s = 0.0
        return reports.describe_device(self._learner)

    def work(self, orders: Orders) -> Report:
        from apex_dqn import reports

        self._learner.frames = orders.frames
        self._waited_s += _take_turn(self._learner.step, _LEARNER_WAIT_S)
        return reports.from_learner(self._learner, self._waited_s)

    def save(self, frames: int) -> tuple[bytes, bytes]:
        return self._learner.trainer.save(), self._learner.publisher.policy_file(frames)


class EvaluatorHost(Host):
    """Its CPU time, start-up included, stays within its share of the wall time."""

    def start(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._started = time.monotonic()
        self._evaluator: Evaluator | None = None

    def work(self, orders: Orders) -> Report:
        urgent = orders.evaluate_now or (self._evaluator is not None and self._evaluator.confirming)
        cpus = math.inf if urgent else self._wiring.placement.evaluator_cpus

        def step() -> bool:
            if time.process_time() > cpus * (time.monotonic() - self._started):
                return False
            self._evaluator = self._evaluator or self._wiring.assembly(threads=1).evaluator()
            return self._evaluator.step()

        _take_turn(step, _EVALUATOR_WAIT_S)
        if self._evaluator is None:
            return EvaluatorReport([])
        from apex_dqn import reports

        return reports.from_evaluator(self._evaluator)


def _take_turn(step: Callable[[], bool], wait_s: float) -> float:
    """Step a role for one turn. Returns the time that it spent waiting."""
    end, waited_s = time.monotonic() + _TURN_S, 0.0
    while (start := time.monotonic()) < end:
        if not step():
            time.sleep(wait_s)
            waited_s += time.monotonic() - start
    return waited_s
