"""Asks Ray for the roles' processes, or says why the cluster cannot hold them."""

import functools
import os
from collections.abc import Sequence
from typing import Any

import ray

from apex_core.errors import UsageError
from apex_core.memory import in_units
from apex_dqn import resources
from apex_dqn.cluster import Launch
from apex_dqn.on_ray.hosts import ActorHost, EvaluatorHost, LearnerHost, ShardHost
from apex_dqn.on_ray.post import Phase, Post
from apex_dqn.placement import Placement, place


def open_posts(launch: Launch) -> tuple[Placement, list[Post]]:
    settings, cluster = launch.config.placement, ray.cluster_resources()
    cpus = int(cluster.get("CPU", 0))
    on_gpu = settings.device != "cpu" and "GPU" in cluster
    placement = place(launch.config, max(1, cpus), on_gpu)
    if settings.ray:
        _check_cluster(launch, placement, cluster)

    hosts = {
        "shard": (ShardHost, 0 if settings.replay else settings.shards),
        "learner": (LearnerHost, 1),
        "actor": (ActorHost, placement.actors),
        "evaluator": (EvaluatorHost, int(settings.evaluate)),
    }
    # Ray's CPUs are only bookkeeping, but it waits for ever for ones that are not there.
    cpus_each = min(1, round(0.9 * cpus / sum(count for _, count in hosts.values()), 3))
    home = None if settings.ray else os.environ.get("HOME")
    posts = []
    for role, (host, count) in hosts.items():
        gpus = int(on_gpu and role == "learner")
        remote: Any = ray.remote(num_cpus=cpus_each, num_gpus=gpus)(host)
        spawn = functools.partial(remote.remote, home)
        posts += [Post(role, index, spawn, is_local=not settings.ray) for index in range(count)]
    return placement, posts


def no_room(posts: Sequence[Post], waited_s: float) -> UsageError:
    waiting = sum(post.phase is Phase.PLACING for post in posts)
    total, free = ray.cluster_resources(), ray.available_resources()
    there = " and ".join(
        f"{free.get(kind, 0):g} of its {total[kind]:g} {kind}s"
        for kind in ("CPU", "GPU")
        if kind in total
    )
    return UsageError(
        f"the run needs {len(posts)} processes, and in {waited_s:g} s Ray placed only "
        f"{len(posts) - waiting}; the cluster has {there} free"
    )


def _check_cluster(launch: Launch, placement: Placement, cluster: dict[str, float]) -> None:
    if launch.config.placement.device == "cuda" and "GPU" not in cluster:
        raise UsageError("--device cuda needs a GPU, and the Ray cluster has none")
    if "CPU" not in cluster:
        raise UsageError("the run needs CPUs, and the Ray cluster has none")
    needed = resources.process_bytes(launch.config, launch.spec, placement.actors)
    if needed > cluster["memory"]:
        raise UsageError(
            f"with {placement.actors} actors the run needs about {in_units(needed)} of memory, "
            f"and the Ray cluster has {in_units(cluster['memory'])}"
        )
