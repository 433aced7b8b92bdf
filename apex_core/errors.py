"""The errors that reach users. Each message is one line that names the cause."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Something that the user typed or supplied is wrong. The command exits with 2."""


class RunError(RuntimeError):
    """A run could not go on. The command exits with 1."""


def unknown(kind: str, typed: str, choices: Iterable[str]) -> UsageError:
    """An error for a name that is not among `choices`, offering the nearest one."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    (nearest,) = difflib.get_close_matches(typed.lower(), by_lower_case, n=1, cutoff=0)
    return UsageError(f"unknown {kind} {typed!r}; did you mean {by_lower_case[nearest]!r}?")
