"""Which folder a command means, and with what settings it starts or resumes the run there."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from apex_core.config import Config
from apex_dqn.config.files import ARGUMENTS, Settings, flatten, format_1_settings
from apex_dqn.config.request import Game, Request
from apex_dqn.run.folder import RunFolder

_SERVERS: Settings = {"placement.redis": "off", "placement.ray": "off", "placement.replay": ()}
_FORMAT_1_ARGUMENTS = "env.args", "network.torso_args", "replay.priority_args", "learner.loss_args"


def configure(
    game: Game | None = None,
    *,
    config: Config | str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    run_dir: str | Path | None = None,
    **flags: Any,
) -> Config:
    """The settings that `train` would use, given the same arguments."""
    return find_run(Request.of_arguments(game, config, settings, flags), run_dir)[1]


def find_run(request: Request, run_dir: str | Path | None) -> tuple[RunFolder, Config]:
    """Raises UsageError if the request goes against the learning settings of a stored run."""
    folder = RunFolder(Path(run_dir).expanduser() if run_dir else default_path(request))
    return folder, settings_in(folder, request, keeps_budget=bool(run_dir))


def settings_in(folder: RunFolder, request: Request, keeps_budget: bool = False) -> Config:
    if (stored := folder.stored_config()) is None:
        return request.resolve()
    given, kept = request.given, stored.model_dump()
    if not keeps_budget or given.keys() & {"budget.frames", "budget.minutes"}:
        del kept["budget"]
    if "env.game" in given:  # A whole command says for itself where it runs.
        del kept["placement"]
    kept = flatten(kept)
    kept |= _SERVERS if given.get("placement.inline") else {}
    kept |= {"placement.inline": False} if given.keys() & _SERVERS.keys() else {}
    config = request.resolve(kept)
    folder.check_settings(config)
    return stored.model_copy(update={"budget": config.budget, "placement": config.placement})


def default_path(request: Request, label: str | None = None) -> Path:
    config = request.resolve()
    settings = json.dumps(_naming_settings(config, request), sort_keys=True)
    digest = hashlib.sha256(settings.encode()).hexdigest()[:8]
    game = re.sub(r"^/.*/", "", config.env.game)  # A file's folder is in the hash alone.
    name = re.sub(r"[^\w.=,-]", "_", f"{game}-{label or config.preset}")[:100]
    return Path("runs", f"{name}-s{config.seed}-{digest}")


def _naming_settings(config: Config, request: Request) -> Settings:
    """The user's changes to a preset, over values that are fixed for good.

    So neither a new setting nor a new default renames a run, and names are those of format 1.
    """
    fixed = format_1_settings("quick") | format_1_settings(config.preset)
    fixed |= {name: {} for name in _FORMAT_1_ARGUMENTS}
    plain = {"preset": config.preset, "env.game": config.env.game}
    if not config.env.is_atari:
        fixed |= format_1_settings("gymnasium")
        plain["env.protocol"] = "gymnasium"
    usual, named = Request(plain).resolve().learning_settings(), dict(fixed)
    first = Config().learning_settings() | fixed
    for key, value in config.learning_settings().items():
        if key in request.given or f"{key}." in ARGUMENTS:
            if value != first[key]:
                named[key] = value
            elif value != usual[key]:  # It was the default then, and is a change now.
                named[key] = {"given": value}
    if "returns.n_step" in request.given and config.returns.n_step > 2:
        named["returns.late_n_step"] = "off"  # The same command got a smaller n in format 1.
    return named | {"env.game": config.env.game, "seed": None}
