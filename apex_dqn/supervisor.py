"""One start of a run: bring up the roles, keep them working, record, save."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from apex_core import seeds
from apex_core.errors import UsageError
from apex_core.replay.protocol import ReplayError
from apex_core.weights import NO_VERSION
from apex_dqn import checkpoints
from apex_dqn.checkpoints import Checkpoint
from apex_dqn.cluster import Cluster, Launch, LearnerStart, Report, Role
from apex_dqn.progress import Progress, Row
from apex_dqn.records import Records
from apex_dqn.run_folder import RunFolder, write_whole
from apex_dqn.signals import Stop

_POLICY_PERIOD_S = 20

_log = logging.getLogger(__name__)


@dataclass
class Supervisor:
    launch: Launch
    folder: RunFolder
    checkpoint: Checkpoint | None
    progress: Progress
    stop: Stop
    announce: Callable[[Row, list[Role]], None]

    def run(self) -> None:
        """Train until the budget is reached or a stop is requested, and then save."""
        placement = self.launch.config.placement
        with contextlib.ExitStack() as stack:
            self._cluster = self._start_cluster(stack)
            self._start_replay()
            self._start_roles()
            sizes = self.checkpoint.manifest.record_sizes if self.checkpoint else {}
            self._records = Records(self.folder.path, sizes, self.progress.frames)
            stack.callback(self._records.close)
            self.folder.final_eval.unlink(missing_ok=True)

            chores = [
                _every(placement.metrics_period_s, self._record_metrics),
                _every(_POLICY_PERIOD_S, self._save_published_policy),
                _every(placement.checkpoint_period_s, self._save),
            ]
            self._record_metrics()
            while not (self.progress.budget_reached or self.stop.state):
                for chore in chores:
                    next(chore)
                self._take(self._cluster.advance(self.progress.orders()))
            self._save()

    def _start_cluster(self, stack: contextlib.ExitStack) -> Cluster:
        placement = self.launch.config.placement
        if placement.inline:
            from apex_dqn.inline_cluster import inline_cluster

            return stack.enter_context(inline_cluster(self.launch))

        from apex_dqn.on_ray.start import running_ray

        stack.enter_context(running_ray(placement.ray, self.folder.logs))
        from apex_dqn.on_ray.cluster import RayCluster

        return stack.enter_context(contextlib.closing(RayCluster(self.launch, self.stop.check)))

    def _start_replay(self) -> None:
        launch, config, shards = self.launch, self.launch.config, self._cluster.shards
        random = seeds.generator(config.seed, seeds.Stream.SHARD, launch.incarnation)
        # With a limiter, nothing gets in until the learner allows it.
        allowance = None if config.replay.samples_per_insert is None else 0
        for index, shard in enumerate(shards):
            capacity = len(range(index, config.replay.capacity, len(shards)))
            seed = int(random.integers(2**63))
            try:
                shard.configure(capacity, config.replay.alpha, seed, launch.incarnation, allowance)
            except ReplayError as error:
                raise UsageError(str(error)) from None
        if self.checkpoint:
            self.checkpoint.restore_replay(shards)

    def _start_roles(self) -> None:
        config, cluster = self.launch.config, self._cluster
        start = LearnerStart()
        if self.checkpoint:
            start = LearnerStart(state=self.checkpoint.learner_state())
        elif config.learner.init_from:
            start = LearnerStart(policy=Path(config.learner.init_from).read_bytes())
        device = cluster.start_roles(start)
        _log.info(
            f"Learner: {device}. Actors: {cluster.placement.actors}, playing {config.env.games} "
            f"games. Replay shards: {len(cluster.shards)}."
        )
        if idle := cluster.placement.idle_cpus:
            _log.info(f"{idle} CPUs have no game to play; raise env.games, or try --preset apex.")

    def _take(self, reports: list[Report]) -> None:
        self._records.add_episodes(row for report in reports for row in self.progress.add(report))

    def _record_metrics(self) -> Row:
        row = self.progress.metrics([shard.stats() for shard in self._cluster.shards])
        self._records.add_metrics(row)
        self.announce(row, self._cluster.roles)
        return row

    def _save_published_policy(self) -> None:
        if weights := self._cluster.weight_store.fetch_newer(NO_VERSION):
            write_whole(self.folder.policy, weights.policy)

    def _save(self) -> None:
        self._take(self._cluster.pause())
        row = self._record_metrics()
        state, policy = self._cluster.save_learner(self.progress.frames)
        write_whole(self.folder.policy, self.progress.winning_policy or policy)
        shards = self._cluster.shards
        checkpoints.save(self.folder.checkpoints, state, shards, row, self._records.sizes())
        self.folder.note_checkpoint()


def _every(period_s: float, chore: Callable[[], object]) -> Iterator[None]:
    """Each `next` does the chore if a period has passed since it was last done."""
    due = time.monotonic() + period_s
    while True:
        if time.monotonic() >= due:
            chore()
            due = time.monotonic() + period_s
        yield
