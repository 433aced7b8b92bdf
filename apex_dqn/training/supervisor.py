"""One start of a run: bring up the roles, watch them, record and save. They work by themselves."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from apex_core.errors import RunError, UsageError
from apex_core.system.signals import Stop
from apex_dqn.preflight import resources, user_code
from apex_dqn.run import scaling
from apex_dqn.run.checkpoints import Checkpoints
from apex_dqn.run.folder import RunFolder
from apex_dqn.run.policies import NewestPolicy
from apex_dqn.run.records import Row
from apex_dqn.runtime.faults import GaveUpError
from apex_dqn.runtime.messages import (
    Launch,
    LearnerReport,
    LearnerStart,
    Recovery,
    Report,
    Role,
    Runtime,
    SavedLearner,
)
from apex_dqn.training.checkpointer import Checkpointer
from apex_dqn.training.notices import Notices
from apex_dqn.training.outages import Outage
from apex_dqn.training.progress import Progress
from apex_dqn.training.recorder import Recorder
from apex_dqn.training.replay_keeper import ReplayKeeper

_POLICY_PERIOD_S = 20
_REPLAY_PERIOD_S = 1
_REQUEST_PERIOD_S = 0.5

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Supervisor:
    launch: Launch
    folder: RunFolder
    checkpoints: Checkpoints
    progress: Progress
    recorder: Recorder
    stop: Stop
    announce: Callable[[Row, list[Role]], None]

    _awaits_learner = False  # For its part of a checkpoint.

    def run(self) -> None:
        """Train until the budget is reached or a stop is requested, and then save."""
        with contextlib.ExitStack() as stack:
            self._start(stack)
            try:
                self._watch()
            except (RunError, UsageError):
                with contextlib.suppress(RunError, UsageError):  # The first failure is the cause.
                    self._finish()
                raise
            self._finish()

    def _watch(self) -> None:
        placement, runtime = self.launch.config.placement, self._runtime
        chores = [
            _every(_REPLAY_PERIOD_S, self._replay.restore_blank_shards),
            _every(_REQUEST_PERIOD_S, self._answer_requests),
            _every(placement.metrics_period_s, self._record_metrics),
            _every(placement.checkpoint_period_s, self._start_checkpoint, self._is_not_saving),
            _every(_POLICY_PERIOD_S, self._checkpointer.save_published_policy),
        ]
        self._record_metrics()
        while not self._must_end():
            for chore in chores:
                next(chore)
            runtime.offer(self.recorder.evaluations.offer() if placement.evaluate else [])
            self._take(runtime.poll(self.recorder.orders()))
            if runtime.failure:
                raise runtime.failure
            self._checkpointer.check()
            self._store_outage.check()

    def _must_end(self) -> bool:
        is_done = self.progress.budget_reached and self._runtime.has_learner
        return bool(is_done or self.stop.state or self.recorder.callback.has_stopped)

    def _finish(self) -> None:
        self._take(self._runtime.finish())
        self._wait_for_learner()  # One that was asked for earlier lacks the last steps.
        self._start_checkpoint()
        self._wait_for_learner()
        self._checkpointer.check(wait=True)

    def _start(self, stack: contextlib.ExitStack) -> None:
        config, spec = self.launch.config, self.launch.spec
        # Entered before the runtime, so that it waits for its jobs only once the shards have gone.
        executor = stack.enter_context(ThreadPoolExecutor(2 * config.placement.shard_count))
        runtime = self._runtime = self._open_runtime(stack)
        runtime.start_replay()
        self._replay = ReplayKeeper(
            self.launch,
            runtime.shards,
            self.checkpoints,
            resources.replay_budget(config, spec),
            self.folder.next_incarnation,
            self.stop.check,
            executor,
        )
        self._replay.start()
        learner = runtime.start_roles()
        actors = runtime.placement.actors
        playing = f", playing {config.env.games} games" if actors else ""
        _log.info(f"{learner} Actors: {actors}{playing}. Replay shards: {len(runtime.shards)}.")
        if idle := runtime.placement.idle_cpus:
            _log.info(f"{idle} CPUs have no game to play; raise env.games, or try --preset apex.")

        newest = NewestPolicy(self.folder, runtime.weight_store)
        self._checkpointer = Checkpointer(self.folder, self.checkpoints, newest)
        stack.callback(self._checkpointer.close)
        self._notices = Notices(config, spec, self.folder.checkpoints)
        self._store_outage = Outage("the weight store", config.placement.outage_timeout_s)
        self.recorder.open()
        self.folder.final_eval.unlink(missing_ok=True)

    def _open_runtime(self, stack: contextlib.ExitStack) -> Runtime:
        placement = self.launch.config.placement
        recovery = Recovery(self._next_launch, self._learner_start)
        if placement.inline:
            from apex_dqn.runtime.inline import inline_runtime

            return stack.enter_context(inline_runtime(self.launch, recovery, self.stop))

        from apex_dqn.runtime.ray.start import running_ray

        modules, log = user_code.files_to_send(self.launch.config), self.folder.roles_log
        stack.enter_context(running_ray(placement.ray, log, modules, placement.cpus))
        from apex_dqn.runtime.ray.runtime import RayRuntime

        if placement.ray:
            self._prepare_cluster()
        runtime = RayRuntime(self.launch, recovery, self.stop.check)
        return stack.enter_context(contextlib.closing(runtime))

    def _prepare_cluster(self) -> None:
        from apex_dqn.runtime.ray.cluster import Cluster

        config = self.launch.config
        with contextlib.closing(Cluster(config, _log.info, self.stop.check)) as cluster:
            cluster.wait_for_nodes()
            device = cluster.find_device(self.launch.spec)
        self.launch = dataclasses.replace(self.launch, config=device.settle(config))
        if device.has_stepped_down:
            _log.warning(device.notice)

    def _next_launch(self) -> Launch:
        return dataclasses.replace(
            self.launch,
            incarnation=self.folder.next_incarnation(),
            steps=self.progress.counters.steps,
            next_evaluation_frames=self.recorder.evaluations.next_frames,
            slot_states=dict(self.progress.slot_states),
        )

    def _learner_start(self) -> LearnerStart:
        if state := self.checkpoints.learner_state():
            return LearnerStart(state=state)
        first_policy = self.launch.config.learner.init_from
        return LearnerStart(policy=Path(first_policy).read_bytes() if first_policy else None)

    def _answer_requests(self) -> None:
        scaling.answer_requests(self.folder.path, self._runtime.resize)

    def _take(self, reports: list[Report]) -> None:
        for report in reports:
            if isinstance(report, SavedLearner):
                self._write_checkpoint(report)
                continue
            self.recorder.take(report)
            if isinstance(report, LearnerReport):
                self._store_outage.note(report.publish_failure)

    def _record_metrics(self) -> Row:
        shards = self._replay.poll()
        roles = [self._replay.with_shard_state(role) for role in self._runtime.roles]
        row = self.recorder.add_metrics(self.progress.metrics(shards, roles))
        self._notices.check(row, sum(shard.inserted for shard in shards), self.progress.hindrance)
        self.announce(row, roles)
        return row

    def _is_not_saving(self) -> bool:
        return self._checkpointer.is_idle and not self._awaits_learner

    def _start_checkpoint(self) -> None:
        self._runtime.request_save()
        self._awaits_learner = True

    def _wait_for_learner(self) -> None:
        """Reports that follow its answer are of updates that no checkpoint will hold."""
        while self._awaits_learner:
            reports = self._runtime.poll(self.progress.orders()._replace(steps_left=0))
            answers = [i for i, report in enumerate(reports) if isinstance(report, SavedLearner)]
            self._take(reports[: answers[0] + 1] if answers else reports)

    def _write_checkpoint(self, learner: SavedLearner) -> None:
        """The counters, the records and the replay are taken as they are at its answer."""
        self._awaits_learner, failure = False, self._runtime.failure
        if failure and not (learner.state or isinstance(failure, GaveUpError)):
            raise failure  # The learner has diverged, so the last checkpoint stays as it was.
        progress = self.progress
        if learner.policy:
            self.recorder.evaluations.add_policy_up_to(progress.frames, learner.policy)
        row = self._record_metrics()
        replay = self._replay.snapshots()
        if not (learner.state or any(replay)):
            return  # It would be the last checkpoint again, with less of the budget left.
        sizes, states = self.recorder.records.sizes(), progress.slot_states
        self._checkpointer.save(learner, replay, row, sizes, states, progress.winning_policy)


def _every(
    period_s: float, chore: Callable[[], object], can: Callable[[], bool] = lambda: True
) -> Iterator[None]:
    """Each `next` does the chore if it is due. A slow one still leaves half a period for others."""
    due = time.monotonic() + period_s
    while True:
        if (start := time.monotonic()) >= due and can():
            chore()
            due = max(start + period_s, time.monotonic() + period_s / 2)
        yield
