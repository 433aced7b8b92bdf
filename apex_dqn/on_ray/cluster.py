"""Keeps the roles on Ray busy, and replaces those that die or freeze."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray

from apex_core.replay.client import ShardClient
from apex_core.replay.protocol import ReplayError
from apex_core.replay.transport import GrpcTransport
from apex_dqn.cluster import (
    ActorReport,
    Launch,
    LearnerStart,
    Orders,
    Recovery,
    Report,
    Role,
    SavedLearner,
)
from apex_dqn.on_ray.hosts import Wiring
from apex_dqn.on_ray.placing import no_room, open_posts
from apex_dqn.on_ray.post import Fault, Phase, Post
from apex_dqn.on_ray.weights import new_board
from apex_dqn.outages import GaveUpError

_CALLS_PER_ROLE = 2  # One runs while the next is queued, so no role waits for the launcher.
_POLL_S = 0.1
_LONGEST_TICK_S = 1  # Time when the launcher was itself held up counts against no role.
_FIRST_START_S = 600
_RECOVERED_AFTER_S = 10
_DRAIN_S = 3


class RayCluster:
    """While it waits for the first start of the roles it calls `check_stop`, which may raise."""

    def __init__(self, launch: Launch, recovery: Recovery, check_stop: Callable[[], None]) -> None:
        self._launch, self._recovery, self._check_stop = launch, recovery, check_stop
        self._settings = settings = launch.config.placement
        self.placement, self._posts = open_posts(launch)
        (self._learner,) = self._named("learner")
        self._board = None if settings.redis else new_board()
        self._addresses = list(settings.replay or [""] * settings.shards)
        self._reports: list[Report] = []
        self._saved: SavedLearner | None = None
        self._actor_steps: Counter[int] = Counter()  # Of each one's present process.
        self._last_poll = time.monotonic()
        self._is_running = False
        self._given_up: GaveUpError | None = None

        self._transports: list[GrpcTransport] = []
        self._wait_for(self._named("shard"))
        wiring = self._wiring(launch)
        self._transports = wiring.transports()
        self.shards = [ShardClient(each, launch.chunk_spec) for each in self._transports]
        self.weight_store = wiring.weight_store()

    @property
    def roles(self) -> list[Role]:
        servers = enumerate(self._settings.replay)
        return [
            *(post.describe() for post in self._posts),
            *(Role("shard", index, address, pid=None) for index, address in servers),
        ]

    @property
    def has_learner(self) -> bool:
        return self._learner.phase is Phase.WORKING

    def start_roles(self, learner: LearnerStart) -> str:
        self._first_learner: LearnerStart | None = learner
        # The evaluator starts later, so that its imports do not hold up the first frame.
        self._wait_for(self._named("shard", "learner", "actor"), placed=self._named("evaluator"))
        self._first_learner, self._is_running = None, True
        return str(self._learner.started)

    def advance(self, orders: Orders) -> list[Report]:
        if self._given_up:
            raise self._given_up
        for post in self._posts:
            if post.phase is Phase.PLACED:
                self._start(post)
            while post.phase is Phase.WORKING and len(post.calls) < _CALLS_PER_ROLE:
                steps = (self._actor_steps[post.index],) if post.role == "actor" else ()
                post.call("work", orders, self._addresses, *steps)
        self._poll()
        return self._hand_over()

    def pause(self, finish: bool) -> list[Report]:
        actors = self._named("actor") if finish else []
        actors = [post for post in actors if post.phase is Phase.WORKING]
        for post in actors:
            post.call("finish", self._addresses, _DRAIN_S)
        deadline = time.monotonic() + 2 * _DRAIN_S
        while (self.has_learner and self._learner.calls) or (
            time.monotonic() < deadline and any(post.calls for post in actors)
        ):
            self._poll()
        return self._hand_over()

    def save_learner(self, frames: int) -> SavedLearner | None:
        if self.has_learner:
            self._learner.call("save", frames)
        while self.has_learner and self._learner.calls:
            self._poll()
        saved, self._saved = self._saved, None
        return saved

    def close(self) -> None:
        """Leave servers that outlive the run as they were found."""
        for post in self._named("learner", "actor", "evaluator"):
            post.vacate()
        if self._settings.replay:
            with ThreadPoolExecutor(len(self.shards)) as executor:
                executor.map(_release, self.shards)
        for post in self._named("shard"):
            post.vacate()
        self.weight_store.clear()

    def _named(self, *roles: str) -> list[Post]:
        return [post for post in self._posts if post.role in roles]

    def _wiring(self, launch: Launch) -> Wiring:
        return Wiring(launch, self.placement, self._addresses, self._board)

    def _wait_for(self, working: Sequence[Post], placed: Sequence[Post] = ()) -> None:
        while any(post.phase is not Phase.WORKING for post in working) or any(
            post.phase is Phase.PLACING for post in placed
        ):
            self._check_stop()
            for post in working:
                if post.phase is Phase.PLACED:
                    self._start(post)
            self._poll(first_only=True)

    def _start(self, post: Post) -> None:
        if post.role == "shard":
            post.start(self._launch.access)
            return
        wiring = self._wiring(self._recovery.next_launch() if post.restarts else self._launch)
        if post.role == "learner":
            post.start(wiring, self._first_learner or self._recovery.learner_start())
        else:
            post.start(wiring, post.index)

    def _poll(self, first_only: bool = False) -> None:
        calls = [call for post in self._posts for call in post.calls]
        if calls:
            wanted = 1 if first_only else len(calls)
            done = set(ray.wait(calls, num_returns=wanted, timeout=_POLL_S)[0])
        else:
            done = set()
            time.sleep(_POLL_S)
        now = time.monotonic()
        elapsed_s, self._last_poll = min(now - self._last_poll, _LONGEST_TICK_S), now
        for post in self._posts:
            try:
                for reply in post.collect(done, elapsed_s, self._patience_s(post)):
                    self._note(post, reply)
            except Fault as fault:
                self._replace(post, fault)
            if post.role == "shard" and post.phase is Phase.WORKING:
                self._redirect(post.index, post.started)

    def _patience_s(self, post: Post) -> float:
        if post.phase is Phase.PLACING:
            return self._settings.place_timeout_s
        if post.phase is Phase.WORKING:
            return self._settings.stall_timeout_s
        if not self._is_running:
            return _FIRST_START_S
        usual_s = post.start_s or max(other.start_s for other in self._posts)
        # It may be on a slower node this time, so each further try gets longer.
        return (self._settings.stall_timeout_s + 2 * usual_s) * max(1, post.faults_in_a_row)

    def _note(self, post: Post, reply: Any) -> None:
        # A learner that is never saved makes no progress, however long it works.
        if isinstance(reply, SavedLearner):
            self._saved = reply
            post.note_recovery()
            return
        if post.role != "learner" and post.phase_s > _RECOVERED_AFTER_S:
            post.note_recovery()
        if isinstance(reply, ActorReport):
            self._actor_steps[post.index] = reply.steps
        if reply is not None:
            self._reports.append(reply)

    def _replace(self, post: Post, fault: Fault) -> None:
        if post.phase is Phase.PLACING and not self._is_running and post.calls:
            raise no_room(self._posts, self._settings.place_timeout_s)
        if post.role == "actor":
            self._actor_steps[post.index] = 0
        try:
            post.replace(fault)
        except GaveUpError as error:
            if not self._is_running:
                raise
            self._given_up = error  # For the next `advance` to raise: a save must be let finish.

    def _redirect(self, index: int, address: str) -> None:
        self._addresses[index] = address
        if self._transports:
            self._transports[index].redirect(address)

    def _hand_over(self) -> list[Report]:
        reports, self._reports = self._reports, []
        return reports


def _release(shard: ShardClient) -> None:
    with contextlib.suppress(ReplayError):
        shard.release()
