"""One start of a run: bring up the roles, keep them working, record, save."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from apex_core.system.signals import Stop
from apex_dqn.preflight import resources, user_code
from apex_dqn.run import scaling
from apex_dqn.run.checkpoints import Checkpoints
from apex_dqn.run.folder import RunFolder
from apex_dqn.run.policies import Policies
from apex_dqn.run.records import Records, Row
from apex_dqn.run.wandb_log import WandbLog
from apex_dqn.runtime.messages import (
    Cluster,
    EvaluatorReport,
    Launch,
    LearnerReport,
    LearnerStart,
    Recovery,
    Report,
    Role,
)
from apex_dqn.runtime.outages import GaveUpError, Outage
from apex_dqn.training.notices import Notices
from apex_dqn.training.progress import Progress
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
    record_sizes: dict[str, int]  # At the checkpoint that is resumed.
    progress: Progress
    stop: Stop
    announce: Callable[[Row, list[Role]], None]

    def run(self) -> None:
        """Train until the budget is reached or a stop is requested, and then save."""
        with contextlib.ExitStack() as stack:
            self._start(stack)
            try:
                self._train()
            except GaveUpError:
                self._save(last=True)
                raise
            self._save(last=True)

    def _start(self, stack: contextlib.ExitStack) -> None:
        config, spec = self.launch.config, self.launch.spec
        self._wandb = None
        if config.placement.wandb:
            self._wandb = WandbLog(config, self.launch.run_id, self.folder)
            stack.callback(self._wandb.close)
        # Entered before the cluster, so that it waits for its jobs only once the shards have gone.
        executor = stack.enter_context(ThreadPoolExecutor(2 * config.placement.shard_count))
        cluster = self._cluster = self._start_cluster(stack)
        self._replay = ReplayKeeper(
            self.launch,
            cluster.shards,
            self.checkpoints,
            resources.replay_budget(config, spec),
            self.folder.next_incarnation,
            self.stop.check,
            executor,
        )
        self._replay.start()
        learner = cluster.start_roles(self._learner_start())
        _log.info(
            f"{learner} Actors: {cluster.placement.actors}, playing {config.env.games} "
            f"games. Replay shards: {len(cluster.shards)}."
        )
        if idle := cluster.placement.idle_cpus:
            _log.info(f"{idle} CPUs have no game to play; raise env.games, or try --preset apex.")

        self._policies = Policies(self.folder, cluster.weight_store)
        self._notices = Notices(config, spec, self.folder.checkpoints)
        self._store_outage = Outage("the weight store", config.placement.outage_timeout_s)
        self._records = Records(self.folder, self.record_sizes, self.progress.frames)
        stack.callback(self._records.close)
        self.folder.final_eval.unlink(missing_ok=True)

    def _start_cluster(self, stack: contextlib.ExitStack) -> Cluster:
        placement = self.launch.config.placement
        if placement.inline:
            from apex_dqn.runtime.inline import inline_cluster

            return stack.enter_context(inline_cluster(self.launch))

        from apex_dqn.runtime.ray.start import running_ray

        modules = user_code.files_to_send(self.launch.config)
        stack.enter_context(running_ray(placement.ray, self.folder.logs, modules, placement.cpus))
        from apex_dqn.runtime.ray.runtime import RayCluster

        recovery = Recovery(self._next_launch, self._learner_start)
        cluster = RayCluster(self.launch, recovery, self.stop.check)
        return stack.enter_context(contextlib.closing(cluster))

    def _train(self) -> None:
        placement = self.launch.config.placement
        chores = [
            _every(_REPLAY_PERIOD_S, self._replay.tend),
            _every(_REQUEST_PERIOD_S, self._answer_requests),
            _every(placement.metrics_period_s, self._record_metrics),
            _every(_POLICY_PERIOD_S, self._policies.save_published),
            _every(placement.checkpoint_period_s, self._save),
        ]
        self._record_metrics()
        while not (self.stop.state or (self.progress.budget_reached and self._cluster.has_learner)):
            for chore in chores:
                next(chore)
            self._take(self._cluster.advance(self.progress.orders()))
            self._store_outage.check()

    def _answer_requests(self) -> None:
        scaling.answer_requests(self.folder.path, self._cluster.resize)

    def _next_launch(self) -> Launch:
        incarnation, steps = self.folder.next_incarnation(), self.progress.counters.steps
        return dataclasses.replace(self.launch, incarnation=incarnation, steps=steps)

    def _learner_start(self) -> LearnerStart:
        if state := self.checkpoints.learner_state():
            return LearnerStart(state=state)
        first_policy = self.launch.config.learner.init_from
        return LearnerStart(policy=Path(first_policy).read_bytes() if first_policy else None)

    def _take(self, reports: list[Report]) -> None:
        self._records.add_episodes(row for report in reports for row in self.progress.add(report))
        for report in reports:
            if isinstance(report, EvaluatorReport):
                for evaluated in report.results:
                    self._policies.keep_if_best(evaluated)
            elif isinstance(report, LearnerReport):
                self._store_outage.note(report.publish_failure)

    def _record_metrics(self) -> Row:
        shards = self._replay.look()
        roles = [self._replay.amend(role) for role in self._cluster.roles]
        row = self.progress.metrics(shards, roles)
        self._records.add_metrics(row)
        if self._wandb:
            self._wandb.add(row)
        self._notices.check(row)
        self.announce(row, roles)
        return row

    def _save(self, last: bool = False) -> None:
        self._take(self._cluster.pause(finish=last))
        saved = self._cluster.save_learner(self.progress.frames)
        row = self._record_metrics()
        state, policy = saved or (None, None)
        # First, since a run whose last checkpoint is there never writes a policy again.
        if policy := self.progress.winning_policy or policy:
            self._policies.save(policy)
        else:
            self._policies.save_published()
        self.checkpoints.save(state, self._replay.snapshots(), row, self._records.sizes())
        self.folder.note_checkpoint()


def _every(period_s: float, chore: Callable[[], object]) -> Iterator[None]:
    """Each `next` does the chore if it is due. A slow one still leaves half a period for others."""
    due = time.monotonic() + period_s
    while True:
        if (start := time.monotonic()) >= due:
            chore()
            due = max(start + period_s, time.monotonic() + period_s / 2)
        yield
