"""The user's own modules that a run names, and how they get to the other nodes of a cluster."""

import sys
import sysconfig
from pathlib import Path
from typing import Any

from apex_core import plugins
from apex_core.config import Config
from apex_core.errors import UsageError


def parts(config: Config) -> dict[str, dict[str, Any]]:
    """The import path of each, with its arguments."""
    named = {
        config.network.torso: config.network.torso_args,
        config.learner.custom_loss: config.learner.loss_args,
        config.replay.priority_rule: config.replay.priority_args,
    }
    return {path: arguments for path, arguments in named.items() if path}


def check(config: Config) -> None:
    for path, arguments in parts(config).items():
        plugins.check_arguments(path, arguments)
    if "__main__" in _packages(config) and not config.placement.inline:
        raise UsageError(
            "other processes cannot import from a script or a notebook (__main__); "
            "move the part into a module, or train with inline=True"
        )


def files_to_send(config: Config) -> list[str]:
    """Each named module's file, or the whole of its package. Installed ones are not sent."""
    installed = [Path(sysconfig.get_path(kind)) for kind in ("stdlib", "purelib", "platlib")]
    modules = (sys.modules[name] for name in _packages(config) if not name.startswith("apex_"))
    paths = (Path(next(iter(getattr(m, "__path__", [m.__file__])))).resolve() for m in modules)
    return [str(p) for p in paths if not any(p.is_relative_to(i.resolve()) for i in installed)]


def _packages(config: Config) -> set[str]:
    paths = [*parts(config), *([config.env.game] if ":" in config.env.game else [])]
    return {path.partition(":")[0].partition(".")[0] for path in paths}
