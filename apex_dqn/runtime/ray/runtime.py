"""Keeps the roles on Ray busy, and replaces those that die or freeze."""

import contextlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray
from ray.exceptions import RayError

from apex_core.errors import UsageError
from apex_core.replay.client import ShardClient
from apex_core.replay.protocol import ReplayError
from apex_core.replay.transport import GrpcTransport
from apex_dqn.preflight import resources
from apex_dqn.runtime.messages import (
    ActorReport,
    Launch,
    LearnerStart,
    Orders,
    Recovery,
    Report,
    Role,
    SavedLearner,
)
from apex_dqn.runtime.outages import GaveUpError
from apex_dqn.runtime.ray.heartbeats import new_heartbeat_board
from apex_dqn.runtime.ray.hosts import Roster, Wiring
from apex_dqn.runtime.ray.placing import Placer
from apex_dqn.runtime.ray.pool import ActorPool
from apex_dqn.runtime.ray.post import Fault, Phase, Post
from apex_dqn.runtime.ray.weights import new_board

_CALLS_PER_ROLE = 2  # One runs while the next is queued, so no role waits for the launcher.
_POLL_S = 0.1
_LONGEST_TICK_S = 1  # Time when the launcher was itself held up counts against no role.
_FIRST_START_S = 600
_RECOVERED_AFTER_S = 10
_DRAIN_S = 3
_STRANDED_AFTER_S = 10
_GAME_START_S = 0.1
_SLOW_CALL_MARGIN = 3
_CLOSING_S = 5


class RayCluster:
    """While it waits for the first start of the roles it calls `check_stop`, which may raise."""

    def __init__(self, launch: Launch, recovery: Recovery, check_stop: Callable[[], None]) -> None:
        self._launch, self._recovery, self._check_stop = launch, recovery, check_stop
        self._settings = settings = launch.config.placement
        self._placer = placer = Placer(launch, check_stop)
        self.placement, self._posts, self._named = placer.placement, placer.posts, placer.named
        for index in range(0 if settings.replay else settings.shards):
            placer.open("shard", index)
        self._learner = placer.open("learner", 0, placer.learner_cpus)
        self._learner.launch = launch
        self._board = None if settings.redis else new_board()
        self._heartbeats = None if launch.config.env.is_atari else new_heartbeat_board()
        self._beats_call: Any = None
        self._addresses = list(settings.replay or [""] * settings.shards)
        self._reports: list[Report] = []
        self._saved: SavedLearner | None = None
        self._last_poll = time.monotonic()
        self._is_running = False
        self._given_up: GaveUpError | None = None

        self._transports: list[GrpcTransport] = []
        if self._learner.cpus:  # Actors would leave it no node with enough.
            self._wait_for([], placed=[self._learner])
        self._pool = ActorPool(placer, launch, recovery.next_launch)
        if settings.evaluate:
            placer.open("evaluator", 0).launch = launch
        self._wait_for(self._named("shard"))
        wiring = self._wiring(launch)
        self._transports = wiring.transports()
        self.shards = [ShardClient(each, launch.chunk_spec) for each in self._transports]
        self.weight_store = wiring.weight_store()

    @property
    def roles(self) -> list[Role]:
        servers = enumerate(self._settings.replay)
        return [
            *(post.describe() for post in self._posts if not post.is_leaving),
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

    def resize(self, actors: int | None) -> None:
        config, spec = self._launch.config, self._launch.spec
        if actors and actors > config.env.games:
            raise UsageError(f"{actors} actors cannot share {config.env.games} games")
        if actors and self._settings.ray:
            self._placer.check_memory(actors)
        elif actors:
            resources.check_room_for_actors(config, spec, len(self._pool.dealt), actors)
        self._pool.wanted = actors

    def advance(self, orders: Orders) -> list[Report]:
        if self._given_up:
            raise self._given_up
        self._pool.tend(self._finish)
        roster = self._roster()
        for post in (*self._named("shard", "learner", "evaluator"), *self._pool.dealt):
            if post.phase is Phase.PLACED:
                self._start(post)
            while post.phase is Phase.WORKING and len(post.calls) < _CALLS_PER_ROLE:
                post.call("work", orders, roster, *([post.steps] if post.role == "actor" else []))
        self._poll()
        return self._hand_over()

    def pause(self, finish: bool) -> list[Report]:
        actors = self._named("actor") if finish else []
        for post in actors:
            if post.phase is Phase.WORKING:
                self._finish(post)
        deadline = time.monotonic() + 2 * _DRAIN_S
        while (self.has_learner and self._learner.calls) or (
            time.monotonic() < deadline and any(post.phase is Phase.FINISHING for post in actors)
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
        players = self._named("actor", "evaluator") if self._heartbeats else []
        closing = [p.host.close.remote() for p in players if p.phase is Phase.WORKING]
        ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_S)
        for post in self._named("learner", "actor", "evaluator"):
            post.vacate()
        if self._settings.replay:
            with ThreadPoolExecutor(len(self.shards)) as executor:
                executor.map(_release, self.shards)
        for post in self._named("shard"):
            post.vacate()
        self.weight_store.clear()

    def _wiring(self, launch: Launch) -> Wiring:
        placement = self.placement._replace(actors=len(self._pool.dealt))
        return Wiring(launch, placement, self._addresses, self._board, self._heartbeats)

    def _roster(self) -> Roster:
        actors = self._pool.dealt
        return Roster(self._addresses, len(actors), len({post.node for post in actors}))

    def _finish(self, actor: Post) -> None:
        actor.finish(self._roster(), _DRAIN_S)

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
        wiring = self._wiring(post.launch or self._recovery.next_launch())
        if post.role == "learner":
            post.start(wiring, self._first_learner or self._recovery.learner_start())
        else:
            post.start(wiring, post.index)

    def _poll(self, first_only: bool = False) -> None:
        calls = [call.reply for post in self._posts for call in post.calls]
        if calls:
            wanted = 1 if first_only else len(calls)
            done = set(ray.wait(calls, num_returns=wanted, timeout=_POLL_S)[0])
        else:
            done = set()
            time.sleep(_POLL_S)
        self._hear_heartbeats()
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

    def _hear_heartbeats(self) -> None:
        if self._heartbeats is None:
            return
        self._beats_call = self._beats_call or self._heartbeats.collect.remote()
        if ray.wait([self._beats_call], timeout=0)[0]:
            call, self._beats_call = self._beats_call, None
            with contextlib.suppress(RayError):
                alive = ray.get(call)
                for post in self._posts:
                    post.note_heartbeats(alive)

    def _patience_s(self, post: Post) -> float:
        stall_s = self._settings.stall_timeout_s + _SLOW_CALL_MARGIN * self._launch.slowest_call_s
        if post.phase is Phase.PLACING:
            is_stranded = post.phase_s > _STRANDED_AFTER_S and self._placer.is_stranded(post)
            return 0 if is_stranded else self._settings.place_timeout_s
        if post.phase is Phase.WORKING:
            return stall_s
        if post.phase is Phase.FINISHING:
            return stall_s + _DRAIN_S
        if not self._is_running:
            return _FIRST_START_S
        usual_s = post.start_s or max(other.start_s for other in self._posts)
        if post.role == "actor":  # It may have been dealt more games.
            usual_s += _GAME_START_S * self._launch.config.env.games / len(self._pool.dealt)
        # It may be on a slower node this time, so each further try gets longer.
        return (stall_s + 2 * usual_s) * max(1, post.faults_in_a_row)

    def _note(self, post: Post, reply: Any) -> None:
        # A learner that is never saved makes no progress, however long it works.
        if isinstance(reply, SavedLearner):
            self._saved = reply
            post.note_recovery()
            return
        if post.role != "learner" and post.phase_s > _RECOVERED_AFTER_S:
            post.note_recovery()
        if isinstance(reply, ActorReport):
            post.steps += reply.steps
        if reply is not None:
            self._reports.append(reply)

    def _replace(self, post: Post, fault: Fault) -> None:
        if post.phase is Phase.PLACING and not self._is_running and post.calls:
            raise self._placer.no_room()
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
