"""Reads the JSON that describes stored data, which says what format that is in."""

import contextlib
import json
from pathlib import Path
from typing import TypeVar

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
