"""Asks Ray for the roles' processes, or says why the cluster cannot hold them.

Ray's CPUs are only bookkeeping, and it waits for ever for ones that are not there. So a role asks
for CPUs only where the cluster has them to give, and a private Ray's roles ask for none.
"""

import functools
import math
import time
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import ray

from apex_core.errors import UsageError
from apex_core.system.cpus import usable_cpus
from apex_core.system.memory import in_units
from apex_dqn.preflight import resources
from apex_dqn.preflight.placement import GPU_SIDE_CPUS, place
from apex_dqn.runtime.messages import Launch
from apex_dqn.runtime.ray.hosts import ActorHost, EvaluatorHost, LearnerHost, ShardHost
from apex_dqn.runtime.ray.post import Phase, Post

_SUSPECT_S = 30
_HOSTS = {
    "shard": ShardHost,
    "learner": LearnerHost,
    "actor": ActorHost,
    "evaluator": EvaluatorHost,
}


class Placer:
    """`spare_cpus` are those that the cluster had free for actors when the run began."""

    def __init__(self, launch: Launch, check_stop: Callable[[], None]) -> None:
        self.posts: list[Post] = []
        self._launch, self._settings = launch, launch.config.placement
        self._remotes: dict[str, Any] = {role: ray.remote(host) for role, host in _HOSTS.items()}
        self._home = ray.get_runtime_context().get_node_id()
        self._pinned: weakref.WeakSet[Post] = weakref.WeakSet()
        self._last_faults: dict[str, float] = {}  # By node.
        if self._settings.ray:
            self._wait_for_nodes(check_stop)
        total = ray.cluster_resources()
        self._on_gpu = self._settings.device != "cpu" and "GPU" in total
        self.placement = place(launch.config, max(1, int(total.get("CPU", 0))), self._on_gpu)
        self.learner_cpus = self.spare_cpus = 0
        if self._settings.ray:
            if self._settings.device == "cuda" and not self._on_gpu:
                raise UsageError("--device cuda needs a GPU, and the Ray cluster has none")
            self._fit_cluster()

    def open(self, role: str, index: int, cpus: int = 0) -> Post:
        post = Post(role, index, cpus, self._spawn, is_local=not self._settings.ray)
        self.posts.append(post)
        return post

    def named(self, *roles: str) -> list[Post]:
        return [post for post in self.posts if post.role in roles]

    def is_stranded(self, post: Post) -> bool:
        """Whether it waits for a node that has gone."""
        return post.phase is Phase.PLACING and post in self._pinned and post.node not in _nodes()

    def check_memory(self, actors: int) -> None:
        needed = resources.process_bytes(self._launch.config, self._launch.spec, actors)
        if needed > (there := ray.cluster_resources()["memory"]):
            raise UsageError(
                f"with {actors} actors the run needs about {in_units(needed)} of memory, "
                f"and the Ray cluster has {in_units(there)}"
            )

    def no_room(self) -> UsageError:
        waiting = Counter(post.role for post in self.posts if post.phase is Phase.PLACING)
        total, free = ray.cluster_resources(), ray.available_resources()
        there = " and ".join(
            f"{free.get(kind, 0):g} of its {total.get(kind, 0):g} {kind}s"
            for kind in ("CPU", "GPU")[: 1 + self._on_gpu]
        )
        roles = " and ".join(
            f"{count} {role}{'s' * (count > 1)}" for role, count in waiting.items()
        )
        return UsageError(
            f"in {self._settings.place_timeout_s:g} s Ray found no place for {roles}; "
            f"the cluster has {there} free"
        )

    def _wait_for_nodes(self, check_stop: Callable[[], None]) -> None:
        wanted, patience_s = self._settings.nodes, self._settings.place_timeout_s
        deadline = time.monotonic() + patience_s
        while (there := len(_nodes())) < wanted:
            check_stop()
            if time.monotonic() > deadline:
                raise UsageError(
                    f"after {patience_s:g} s the cluster has {there} of {wanted} nodes"
                )
            time.sleep(0.2)

    def _fit_cluster(self) -> None:
        """The learner's threads must fit on one node, and the actors get the CPUs that are left."""
        config, nodes = self._launch.config, _nodes()
        cpus = {node: int(kinds.get("CPU", 0)) for node, kinds in nodes.items()}
        threads = self.placement.learner_threads
        if self._on_gpu:
            self.learner_cpus = min(GPU_SIDE_CPUS, *(cpus[n] for n in nodes if "GPU" in nodes[n]))
        elif cpus[self._home]:
            self.learner_cpus = min(threads, max(cpus.values()))
            threads = self._settings.learner_threads or self.learner_cpus
        else:  # A head that offers Ray no CPUs keeps them for the learner.
            threads = place(config, usable_cpus(), learner_on_gpu=False).learner_threads
        self.spare_cpus = max(0, free_cpus() - self.learner_cpus)
        self.placement = self.placement.with_actor_cpus(config, self.spare_cpus)
        self.placement = self.placement._replace(learner_threads=threads)
        self.check_memory(self.placement.actors)

    def _spawn(self, post: Post) -> Any:
        options = functools.partial(self._remotes[post.role].options, num_cpus=post.cpus)
        if post.restarts:
            self._last_faults[post.node] = time.monotonic()
        if post.role == "learner":
            if post.restarts and post.node not in _nodes():
                post.cpus = 0  # Its CPUs went with its node, and actors hold all the others.
            if self._on_gpu or post.cpus:
                return options(num_cpus=post.cpus, num_gpus=int(self._on_gpu)).remote()
            post.node = self._home
        elif post.cpus:
            return options(scheduling_strategy="SPREAD").remote()
        else:
            post.node = self._emptiest_node(post)
        self._pinned.add(post)
        return options(num_cpus=0, label_selector={"ray.io/node-id": post.node}).remote()

    def _emptiest_node(self, post: Post) -> str:
        """Rather not one with a recent fault: it may be gone without Ray's knowing yet."""
        nodes, recently = _nodes(), time.monotonic() - _SUSPECT_S
        peers = Counter(other.node for other in self.named(post.role) if other is not post)

        def crowding(node: str) -> tuple[bool, bool, float, bool]:
            cpus = nodes[node].get("CPU", 0)
            share = peers[node] / (max(1, cpus) if post.role == "actor" else 1)
            return (
                self._last_faults.get(node, -math.inf) > recently,
                not cpus,
                share,
                node == self._home,
            )

        return min(nodes, key=crowding)


def free_cpus() -> int:
    return int(ray.available_resources().get("CPU", 0))


def _nodes() -> dict[str, dict[str, float]]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
