"""Ape-X style distributed DQN for Atari."""

import importlib
from typing import TYPE_CHECKING, Any

from apex_core.errors import RunError, UsageError

if TYPE_CHECKING:
    from apex_dqn.launcher import train
    from apex_dqn.scoring import evaluate, load_policy

__all__ = ["RunError", "UsageError", "evaluate", "load_policy", "train"]

_MODULES = {"train": "launcher", "evaluate": "scoring", "load_policy": "scoring"}


def __getattr__(name: str) -> Any:
    """Import on first use: torch takes seconds, which `apex --help` and the shards never need."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
