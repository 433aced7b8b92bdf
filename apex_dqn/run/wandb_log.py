"""Sends the metrics to Weights & Biases too, as one run over all resumes."""

import importlib.util

from apex_core.config import Config
from apex_core.errors import UsageError
from apex_dqn.run.folder import RunFolder
from apex_dqn.run.records import Row


def check_installed() -> None:
    if not importlib.util.find_spec("wandb"):
        raise UsageError("--wandb needs the package wandb: install apex-dqn with the extra [wandb]")


class WandbLog:
    def __init__(self, config: Config, run_id: str, folder: RunFolder) -> None:
        import wandb

        try:
            self._run = wandb.init(
                project=config.placement.wandb,
                id=run_id,
                resume="allow",
                name=folder.path.resolve().name,
                dir=folder.logs,
                config=config.learning_settings(),  # Not the placement, which may hold a password.
                reinit="create_new",
                # Its metadata has the command line, which may hold one too.
                settings=wandb.Settings(console="off", silent=True, x_disable_meta=True),
            )
        except wandb.Error as error:
            raise UsageError(f"Weights & Biases: {error}") from None
        self._run.define_metric("*", step_metric="frames")
        self._run.define_metric("score", step_metric="score_frames")

    def add(self, row: Row) -> None:
        self._run.log({name: value for name, value in row.items() if value is not None})

    def close(self) -> None:
        self._run.finish()
