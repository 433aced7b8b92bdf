"""The errors that reach users. Each message is one line that names the cause."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class UsageError(ValueError):
    """Something that the user typed or supplied is wrong. The command exits with 2."""


class RunError(RuntimeError):
    """A run could not go on. The command exits with 1."""


def check_format(path: Path, fields: object, newest: int) -> None:
    """A file from a later release must not be taken for a damaged one."""
    found = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(found, int) and found > newest:
        raise UsageError(f"{path} has format {found}, which needs a newer apex-dqn than this one")


def unknown(kind: str, typed: str, choices: Iterable[str]) -> UsageError:
    """An error for a name that is not among `choices`, offering the nearest one."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    (nearest,) = difflib.get_close_matches(typed.lower(), by_lower_case, n=1, cutoff=0)
    return UsageError(f"unknown {kind} {typed!r}; did you mean {by_lower_case[nearest]!r}?")
