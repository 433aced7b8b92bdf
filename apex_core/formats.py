"""Reads what describes stored data, in whichever format it was written."""

import contextlib
import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from apex_core.errors import UsageError

_Record = TypeVar("_Record", bound=BaseModel)


def parse(kind: type[_Record], text: str | bytes, path: Path, newest: int) -> _Record | None:
    """None if it is damaged. One from a later release is not, and is refused instead."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return None
    found = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(found, int) and found > newest:
        raise UsageError(f"{path} has format {found}, which needs a newer apex-dqn than this one")
    with contextlib.suppress(ValidationError):
        return kind.model_validate(fields)
    return None


def with_one_n_step(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Format 1 cut returns to `late_n_step` in mid-run. That n now holds throughout."""
    settings, late = dict(settings), settings.get(f"{prefix}late_n_step", "off")
    n_step = settings.get(f"{prefix}n_step", late)
    if type(late) is type(n_step) is int:
        settings[f"{prefix}n_step"] = min(n_step, late)
    elif late != "off":
        return settings  # No run had that, so it is left to be refused.
    retired = f"{prefix}late_n_step", f"{prefix}late_from_updates"
    return {name: value for name, value in settings.items() if name not in retired}
