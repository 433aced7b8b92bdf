"""`train`: the control plane of a run, from the settings to the final evaluation."""

import json
import logging
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from apex_core.config import Config
from apex_core.errors import RunError, unknown
from apex_core.replay.protocol import ReplayError
from apex_core.spec import GameSpec
from apex_dqn import checkpoints, preflight, status
from apex_dqn.cluster import Launch, Role
from apex_dqn.display import Show, display
from apex_dqn.progress import Counters, Progress, Row
from apex_dqn.run_folder import RunFolder, default_path, write_json
from apex_dqn.settings import SHORTHANDS, resolve
from apex_dqn.signals import Stop, StopRequested, stop_on_signals
from apex_dqn.supervisor import Supervisor

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    run_dir: Path
    state: str  # finished, interrupted or preempted
    frames: int
    score: float | None  # Of the final evaluation.


def train(
    game: str | None = None,
    *,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    run_dir: str | Path | None = None,
    quiet: bool = False,
    **flags: Any,
) -> TrainResult:
    """Train on a game, or resume, as `apex train` does.

    `config` is a TOML file, and `settings` overrides it by dotted name: `{"env.games": 64}`.
    The other keywords are the command's flags: `preset`, `seed`, `protocol`, `frames`, `minutes`,
    `until_score`, `actors`, `shards`, `samples_per_insert`, `device`, `redis`, `ray`, `replay`,
    `inline`, `init_from`, and `evaluate=False` for `--no-eval`.

    Raises UsageError for bad input, and RunError if the run fails.
    """
    began = time.monotonic()
    overrides = dict(settings or {})
    for name, value in flags.items():
        if name not in SHORTHANDS:
            raise unknown("argument", name, SHORTHANDS)
        if value is not None:
            overrides[SHORTHANDS[name]] = value
    resolved = resolve(game, Path(config) if config else None, overrides)
    folder = RunFolder(Path(run_dir).expanduser() if run_dir else default_path(resolved))
    spec = preflight.check(resolved, resuming=folder.checkpoints.exists())
    token = preflight.token(resolved)
    with (
        stop_on_signals() as stop,
        folder.claim(resolved),
        display(folder.logs / "train.log", quiet) as show,
    ):
        return _Run(resolved, spec, token, folder, stop, show, began).run()


@dataclass
class _Run:
    config: Config
    spec: GameSpec
    token: str
    folder: RunFolder
    stop: Stop
    show: Show
    began: float

    _row: Row = field(default_factory=dict)

    def run(self) -> TrainResult:
        _log.info(f"Run folder: {self.folder.path}")
        score = None
        try:
            self._train()
            self.stop.check()
            score = self._final_evaluation() if self.config.placement.evaluate else None
        except StopRequested:
            _log.info("Stopped. The same command resumes the run.")
        except Exception as error:
            _log.debug("The run failed.", exc_info=True)
            self._set_state("failed")
            if isinstance(error, ReplayError | OSError):
                raise RunError(str(error)) from error
            raise
        state = self.stop.state or "finished"
        self._set_state(state)
        return TrainResult(self.folder.path, state, self._row["frames"], score)

    def _train(self) -> None:
        checkpoint = checkpoints.newest(self.folder.checkpoints)
        start = Counters.model_validate(checkpoint.manifest.metrics if checkpoint else {})
        progress = Progress(self.config, self.spec.frames_per_step, start, self.began)
        self._row = checkpoint.manifest.metrics if checkpoint else progress.first_metrics()
        if checkpoint and progress.budget_reached:
            _log.info("This run has reached its budget. A larger one would resume it.")
            return
        if checkpoint:
            _log.info(f"Resuming at {progress.frames:,} frames.")
        self._set_state("starting")
        run_id, incarnation = self.folder.next_incarnation()
        launch = Launch(self.config, self.spec, run_id, incarnation, start.steps, self.token)
        Supervisor(launch, self.folder, checkpoint, progress, self.stop, self._announce).run()

    def _final_evaluation(self) -> float:
        if not self.folder.final_eval.exists():
            from apex_dqn.scoring import load_policy, score_policy

            self._set_state("evaluating")
            episodes = self.config.eval.final_episodes
            _log.info(f"Evaluating the policy on {episodes} new games.")
            policy = load_policy(self.folder.policy)
            scores = score_policy(policy, episodes, self.config.seed, self.stop.check)
            write_json(self.folder.final_eval, asdict(scores))
        mean: float = json.loads(self.folder.final_eval.read_text())["mean"]
        _log.info(f"Final score: {mean:,.1f}. Policy: {self.folder.policy}")
        return mean

    def _announce(self, row: Row, roles: list[Role]) -> None:
        self._row = row
        self._set_state("running", roles)
        self.show(row)

    def _set_state(self, state: str, roles: list[Role] | None = None) -> None:
        described = [role._asdict() for role in roles or []]
        contents = {**self._row, "state": state, "roles": described, "launcher": status.launcher()}
        write_json(self.folder.path / status.FILE, contents, durable=False)
