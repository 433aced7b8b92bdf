"""Ape-X style distributed DQN for Atari."""

import importlib
from typing import TYPE_CHECKING, Any

from apex_core.errors import RunError, UsageError
from apex_core.scalars import log

if TYPE_CHECKING:
    from apex_core.config import Config
    from apex_dqn.launcher import train
    from apex_dqn.resuming import configure
    from apex_dqn.scoring import evaluate, load_policy

__all__ = [
    "Config",
    "RunError",
    "UsageError",
    "configure",
    "evaluate",
    "load_policy",
    "log",
    "train",
]

_MODULES = {
    "Config": "apex_core.config",
    "configure": "apex_dqn.resuming",
    "evaluate": "apex_dqn.scoring",
    "load_policy": "apex_dqn.scoring",
    "train": "apex_dqn.launcher",
}


def __getattr__(name: str) -> Any:
    """Import on first use: torch takes seconds, which `apex --help` and the shards never need."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
