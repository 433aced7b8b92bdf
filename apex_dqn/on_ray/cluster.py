"""Places the roles on Ray and keeps them busy."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from apex_core.errors import RunError, UsageError
from apex_core.replay.protocol import ReplayError
from apex_dqn.cluster import ActorReport, Launch, LearnerStart, Orders, Report, Role
from apex_dqn.on_ray.hosts import ActorHost, EvaluatorHost, LearnerHost, ShardHost, Wiring
from apex_dqn.on_ray.weights import WeightBoard
from apex_dqn.placement import place

_CALLS_PER_ROLE = 2  # One runs while the next is queued, so no role waits for the launcher.
_POLL_S = 0.1

_Name = tuple[str, int]


class RayCluster:
    """While it waits for roles to start it calls `check_stop`, which may raise."""

    def __init__(self, launch: Launch, check_stop: Callable[[], None]) -> None:
        settings = launch.config.placement
        resources = ray.cluster_resources()
        cpus = int(resources.get("CPU", 1))
        on_gpu = settings.device != "cpu" and "GPU" in resources
        self.placement = place(launch.config, cpus, on_gpu)
        self.roles: list[Role] = []
        self._check_stop = check_stop
        self._calls: dict[Any, _Name] = {}
        self._actor_steps: Counter[int] = Counter()

        hosts = {
            "shard": (ShardHost, 0 if settings.replay else settings.shards),
            "learner": (LearnerHost, 1),
            "actor": (ActorHost, self.placement.actors),
            "evaluator": (EvaluatorHost, int(settings.evaluate)),
        }
        # Ray's CPUs are only bookkeeping, but it waits for ever for ones that are not there.
        cpus_each = min(1, round(0.9 * cpus / sum(count for _, count in hosts.values()), 3))
        home = None if settings.ray else os.environ.get("HOME")
        self._hosts: dict[_Name, Any] = {}
        for role, (host, count) in hosts.items():
            gpus = int(on_gpu and role == "learner")
            remote: Any = ray.remote(num_cpus=cpus_each, num_gpus=gpus)(host)
            self._hosts |= {(role, index): remote.remote(home) for index in range(count)}
        board = None if settings.redis else ray.remote(num_cpus=0)(WeightBoard).remote()

        for name in self._named("learner", "actor"):
            self._hosts[name].preload.remote()  # Imports torch while the shards start.
        started = self._all(dict.fromkeys(self._named("shard"), ("start", launch.token)))
        addresses = list(settings.replay or started.values())
        self._wiring = Wiring(launch, self.placement, addresses, board)
        self.shards = self._wiring.shards()
        self.weight_store = self._wiring.weight_store()

    def start_roles(self, learner: LearnerStart) -> str:
        calls: dict[_Name, tuple[Any, ...]] = {("learner", 0): ("start", self._wiring, learner)}
        calls |= {name: ("start", self._wiring, name[1]) for name in self._named("actor")}
        calls |= dict.fromkeys(self._named("evaluator"), ("start", self._wiring))
        device: str = self._all(calls)["learner", 0]
        places = self._all(dict.fromkeys(self._hosts, ("locate",)))
        self.roles = [Role(*name, *location) for name, location in places.items()]
        for index, address in enumerate(self._wiring.launch.config.placement.replay):
            self.roles.append(Role("shard", index, address, pid=None))
        return device

    def advance(self, orders: Orders) -> list[Report]:
        under_way = Counter(self._calls.values())
        for name in self._named("learner", "actor", "evaluator"):
            role, index = name
            arguments = (orders, self._actor_steps[index]) if role == "actor" else (orders,)
            for _ in range(_CALLS_PER_ROLE - under_way[name]):
                self._calls[self._hosts[name].work.remote(*arguments)] = name
        done, _ = ray.wait(list(self._calls), num_returns=len(self._calls), timeout=_POLL_S)
        return self._collect(done)

    def pause(self) -> list[Report]:
        return self._collect([call for call, name in self._calls.items() if name[0] != "evaluator"])

    def save_learner(self, frames: int) -> tuple[bytes, bytes]:
        with _blamed_on(("learner", 0)):
            files: tuple[bytes, bytes] = ray.get(self._hosts["learner", 0].save.remote(frames))
        return files

    def close(self) -> None:
        """Leave servers that outlive the run as they were found."""
        for name in self._named("learner", "actor"):
            ray.kill(self._hosts[name])
        for shard in self.shards:
            with contextlib.suppress(ReplayError):
                shard.release()
        self.weight_store.clear()

    def _named(self, *roles: str) -> list[_Name]:
        return [name for name in self._hosts if name[0] in roles]

    def _all(self, calls: dict[_Name, tuple[Any, ...]]) -> dict[_Name, Any]:
        """Call a method, given with its arguments, on each of several hosts at once."""
        pending = {
            getattr(self._hosts[name], method).remote(*arguments): name
            for name, (method, *arguments) in calls.items()
        }
        results = dict.fromkeys(calls)
        while pending:
            self._check_stop()
            for call in ray.wait(list(pending), timeout=_POLL_S)[0]:
                name = pending.pop(call)
                with _blamed_on(name):
                    results[name] = ray.get(call)
        return results

    def _collect(self, calls: list[Any]) -> list[Report]:
        reports = []
        for call in calls:
            with _blamed_on(self._calls.pop(call)):
                report = ray.get(call)
            if isinstance(report, ActorReport):
                self._actor_steps[report.actor] = report.steps
            reports.append(report)
        return reports


@contextlib.contextmanager
def _blamed_on(name: _Name) -> Iterator[None]:
    role = f"{name[0]} {name[1]}" if name[0] in ("actor", "shard") else f"the {name[0]}"
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, UsageError):
            raise error.cause from None
        is_ours = isinstance(error.cause, RunError | ReplayError)
        reason = str(error.cause) if is_ours else f"{type(error.cause).__name__}: {error.cause}"
        raise RunError(f"{role} failed: {reason}") from error
    except RayError as error:
        raise RunError(f"{role} died: its process is gone") from error
