"""The Ray actors. Each holds one role, and lets it work for a short while per call.

They import torch themselves, when they need it, since the launcher and the shards load this too.
"""

import contextlib
import dataclasses
import functools
import importlib
import math
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import ray
import threadpoolctl

from apex_actors.games import no_heartbeat
from apex_core import seeds
from apex_core.errors import users_line
from apex_core.replay.client import ShardClient
from apex_core.replay.transport import GrpcTransport
from apex_core.system.allocator import keep_freed_memory
from apex_core.user import plugins
from apex_core.weights.node_cache import NodeWeights
from apex_core.weights.store import WeightStore
from apex_dqn.preflight.access import Access
from apex_dqn.preflight.placement import Placement
from apex_dqn.runtime.messages import Launch, LearnerStart, Orders, Report, SavedLearner
from apex_dqn.runtime.ray.heartbeats import Heart
from apex_dqn.runtime.ray.start import REAL_HOME
from apex_dqn.runtime.ray.weights import RayWeightStore

if TYPE_CHECKING:
    from apex_dqn.runtime.assembly import Assembly

_TURN_S = 0.4
_SHARD_TURN_S = 1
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
    heartbeat_board: Any = None

    def transports(self) -> list[GrpcTransport]:
        access, run_id = self.launch.access, self.launch.run_id
        return [GrpcTransport(a, access.token, run_id, access.trust) for a in self.shard_addresses]

    def weight_store(self) -> WeightStore:
        launch = self.launch
        if launch.access.redis is None:
            return RayWeightStore(self.weight_board)
        from apex_core.weights.redis_store import RedisWeightStore

        return RedisWeightStore(launch.access.redis, f"{launch.run_id}:{launch.nonce}")


class Roster(NamedTuple):
    """What may change from one turn to the next."""

    shard_addresses: list[str]
    actors: int
    actor_nodes: int


class Host:
    def __init__(self) -> None:
        keep_freed_memory()
        if home := os.environ.get(REAL_HOME):
            os.environ["HOME"] = home

    def locate(self) -> tuple[str, int, str]:
        return socket.gethostname(), os.getpid(), ray.get_runtime_context().get_node_id()

    def preload(self) -> None:
        """Import what `start` will need."""


class ShardHost(Host):
    def start(self, access: Access) -> str:
        from apex_replay.server import ShardServer

        listen = f"{ray.util.get_node_ip_address()}:0"
        self._server = ShardServer(listen, access.token, access.identity)
        return self._server.address

    def work(self, *_: object) -> None:
        time.sleep(_SHARD_TURN_S)  # Only a heartbeat: the server has threads of its own.


class TorchHost(Host):
    def __init__(self) -> None:
        super().__init__()
        self._open_games = contextlib.ExitStack()
        _let_children_be_stopped()

    def close(self) -> None:
        self._open_games.close()

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if where := users_line(error):
                error.add_note(f"at {where}")  # Its traceback does not travel.
            with contextlib.suppress(Exception):
                self.close()
            raise

    def preload(self) -> None:
        importlib.import_module("apex_dqn.runtime.assembly")

    def _assemble(self, wiring: Wiring, threads: int, *keys: int) -> "Assembly":
        import torch

        from apex_dqn.runtime.assembly import Assembly

        threadpoolctl.threadpool_limits(1, "blas")
        torch.set_num_threads(threads)
        self._transports = wiring.transports()
        shards = [ShardClient(each, wiring.launch.chunk_spec) for each in self._transports]
        launch, board = wiring.launch, wiring.heartbeat_board
        plugins.provided |= launch.objects
        seeds.seed_globals(launch.config.seed, *keys, launch.incarnation)
        heart = Heart(board, self.locate()[:2]) if board else no_heartbeat
        store = wiring.weight_store()
        return Assembly(launch, wiring.placement, shards, store, heart, self._open_games)

    def _take_turn(self, step: Callable[[], bool], wait_s: float) -> float:
        """Step a role for one turn. Returns the time that it spent waiting."""
        end, waited_s = time.monotonic() + _TURN_S, 0.0
        with self._closing_on_error():
            while time.monotonic() < end:
                if not step():
                    time.sleep(wait_s)
                    waited_s += wait_s
        return waited_s

    def _redirect(self, roster: Roster) -> None:
        for transport, address in zip(self._transports, roster.shard_addresses, strict=True):
            transport.redirect(address)


class ActorHost(TorchHost):
    def start(self, wiring: Wiring, index: int) -> None:
        """Called again whenever the game slots are dealt again."""
        assembly, context = (
            self._assemble(wiring, 1, seeds.Stream.GAMES, index),
            ray.get_runtime_context(),
        )
        name = f"apex-weights-{wiring.launch.nonce}-{context.get_node_id()[:8]}"
        store = NodeWeights(assembly.weight_store, Path(context.get_temp_dir(), name))
        with self._closing_on_error():
            self._actor = dataclasses.replace(assembly, weight_store=store).actor(index)
        os.nice(max(0, _NICENESS - os.nice(0)))

    def work(self, orders: Orders, roster: Roster, reported_steps: int) -> Report:
        self._redirect(roster)
        last_step = reported_steps + orders.steps_left / roster.actors
        self._take_turn(lambda: self._actor.steps < last_step and self._actor.step(), _ACTOR_WAIT_S)
        return self._report()

    def finish(self, roster: Roster, patience_s: float) -> Report:
        self._redirect(roster)
        self._actor.finish(patience_s)
        report = self._report()
        self._actor.weight_store.clear()
        del self._actor
        self.close()
        return report

    def _report(self) -> Report:
        from apex_dqn.runtime import reports

        return reports.from_actor(self._actor)


class LearnerHost(TorchHost):
    def start(self, wiring: Wiring, start: LearnerStart) -> str:
        from apex_dqn.runtime import reports

        self._learner = self._assemble(wiring, wiring.placement.learner_threads).learner(start)
        self._waited_s = 0.0
        return reports.describe_learner(self._learner)

    def work(self, orders: Orders, roster: Roster) -> Report:
        from apex_dqn.runtime import reports

        self._redirect(roster)
        self._learner.frames = orders.frames
        self._learner.feed.expect_writers(roster.actors)
        self._learner.publisher.nodes = roster.actor_nodes
        self._waited_s += self._take_turn(self._learner.step, _LEARNER_WAIT_S)
        paced_s = self._learner.pace.refusals * _LEARNER_WAIT_S  # That is not for the actors.
        return reports.from_learner(self._learner, self._waited_s - paced_s)

    def save(self, frames: int) -> SavedLearner:
        from apex_dqn.runtime import reports

        return reports.save(self._learner, frames)


class EvaluatorHost(TorchHost):
    """Its CPU time stays within its share of the wall time."""

    def preload(self) -> None:
        """Nothing yet: the other roles need the CPUs first."""

    def start(self, wiring: Wiring, _: int) -> None:
        with self._closing_on_error():
            self._evaluator = self._assemble(wiring, 1, seeds.Stream.EVALUATOR).evaluator()
        self._cpus = wiring.placement.evaluator_cpus
        self._started, self._start_cpu_s = time.monotonic(), time.process_time()

    def work(self, orders: Orders, _: Roster) -> Report:
        from apex_dqn.runtime import reports

        urgent = orders.evaluate_now or self._evaluator.confirming
        cpus = math.inf if urgent else self._cpus

        def step() -> bool:
            used_s = time.process_time() - self._start_cpu_s
            return used_s <= cpus * (time.monotonic() - self._started) and self._evaluator.step()

        self._take_turn(step, _EVALUATOR_WAIT_S)
        return reports.from_evaluator(self._evaluator)


def _let_children_be_stopped() -> None:
    """A private Ray blocks these signals, and an environment's helper would inherit that.

    A handler that does nothing spares this process just as well, and is not inherited.
    """
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    for number in {signal.SIGTERM, signal.SIGINT} & blocked:
        signal.signal(number, lambda *_: None)
        os.register_at_fork(after_in_child=functools.partial(signal.signal, number, signal.SIG_DFL))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
