"""Keeps as many actors as are wanted, and deals the game slots again when that number changes."""

import logging
import time
from collections.abc import Callable

import ray

from apex_dqn.runtime.messages import Launch
from apex_dqn.runtime.ray.placing import Placer, free_cpus
from apex_dqn.runtime.ray.post import Phase, Post

_LOOK_PERIOD_S = 1
_STEADY_S = 3  # Ray's count of free CPUs lags, and nodes tend to come several at a time.

_log = logging.getLogger(__name__)


class ActorPool:
    """Each actor holds one of the cluster's CPUs while they last; any more share them.

    Newcomers do their imports first. Then all end their games, and start on their new slots.
    """

    def __init__(self, placer: Placer, launch: Launch, next_launch: Callable[[], Launch]) -> None:
        self._placer, self._config, self._next_launch = placer, launch.config, next_launch
        self.wanted = launch.config.placement.actors  # None follows the CPUs.
        self.dealt: list[Post] = []
        self._cpus = self._seen_cpus = placer.spare_cpus
        self._seen_at = self._looked_at = time.monotonic()
        self._recruit()
        self._deal(launch)

    def tend(self, finish: Callable[[Post], None]) -> None:
        """`finish` is to have an actor end its games."""
        if time.monotonic() - self._looked_at < _LOOK_PERIOD_S:
            return
        self._looked_at = time.monotonic()
        for post in self._placer.named("actor"):
            if post.is_leaving and post.phase is not Phase.FINISHING and post not in self.dealt:
                post.vacate()
                self._placer.posts.remove(post)
        if self._config.placement.ray:
            self._count_cpus()
        self._recruit()
        if self._staying() != self.dealt and self._are_ready():
            for post in self.dealt:
                if post.phase is Phase.WORKING:
                    finish(post)
            self._deal(self._next_launch())
            _log.info(f"Actors: {len(self.dealt)}. The game slots are dealt again.")

    def _staying(self) -> list[Post]:
        return [post for post in self._placer.named("actor") if not post.is_leaving]

    def _count_cpus(self) -> None:
        """Those that our actors hold or could have: other jobs may be using some."""
        placer, now = self._placer, time.monotonic()
        total = int(ray.cluster_resources().get("CPU", 0))
        cpus = min(self._cpus, max(0, total - placer.named("learner")[0].cpus))
        placing = [post for post in placer.posts if post.cpus and post.phase is Phase.PLACING]
        # Until it answers, there is no telling whether a new process has been given its CPU.
        if all(post.phase_s > self._config.placement.place_timeout_s / 2 for post in placing):
            cpus = free_cpus() + sum(p.cpus for p in placer.named("actor") if p not in placing)
        if cpus != self._seen_cpus:
            self._seen_cpus, self._seen_at = cpus, now
        if now - self._seen_at >= _STEADY_S:
            self._cpus = cpus

    def _recruit(self) -> None:
        placement = self._placer.placement
        if self._config.placement.ray:
            placement = placement.with_actor_cpus(self._config, self._cpus)
        count = self.wanted or placement.auto_actors
        holders = min(count, self._cpus)
        for cpus, needed in ((1, holders), (0, count - holders)):
            posts = [post for post in self._staying() if post.cpus == cpus]
            posts.sort(key=lambda post: post.phase is not Phase.WORKING)
            for post in posts[needed:]:
                post.is_leaving = True
            for _ in range(len(posts), needed):
                self._placer.open("actor", len(self._staying()), cpus)

    def _are_ready(self) -> bool:
        newcomers = (post for post in self._staying() if post not in self.dealt)
        return all(post.phase is Phase.PLACED and not post.calls for post in newcomers) and all(
            post.phase is not Phase.STARTING for post in self.dealt if not post.is_leaving
        )

    def _deal(self, launch: Launch) -> None:
        self.dealt = self._staying()
        for index, post in enumerate(self.dealt):
            post.index, post.launch = index, launch
