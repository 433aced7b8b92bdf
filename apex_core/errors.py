"""The errors that reach users. Each message is one line that names the cause."""

import difflib
import functools
import re
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

_NEAR_ENOUGH = 0.6
_MOST_LISTED = 12
_OUR_PACKAGES = {"apex_actors", "apex_core", "apex_dqn", "apex_learner", "apex_replay"}
_OUR_LIBRARIES = {"gymnasium", "numpy", "ray", "torch"}


class UsageError(ValueError):
    """Something that the user typed or supplied is wrong. The command exits with 2."""


class RunError(RuntimeError):
    """A run could not go on. The command exits with 1."""


def unknown(kind: str, typed: str, choices: Iterable[str], otherwise: str = "") -> UsageError:
    """An error for a name that is not among `choices`, offering one if it is near enough."""
    choices = list(choices)
    likeness = functools.partial(_likeness, typed.lower())
    nearest = max(choices, key=likeness, default="")
    if likeness(nearest)[0] >= _NEAR_ENOUGH:
        otherwise = f"did you mean {nearest!r}?"
    elif 0 < len(choices) <= _MOST_LISTED:
        otherwise = f"the choices are {', '.join(choices)}"
    return UsageError("; ".join(filter(None, [f"unknown {kind} {typed!r}", otherwise])))


def _likeness(typed: str, choice: str) -> tuple[float, float]:
    """People leave out or mistake a setting's section, and shorten its key: lr, steps."""
    key, typed_key = choice.lower().rpartition(".")[2], typed.rpartition(".")[2]
    words = re.split("[_-]", key)
    whole = difflib.SequenceMatcher(None, typed, choice.lower()).ratio()
    is_short_form = len(words) > 1 and typed_key in ("".join(word[:1] for word in words), *words)
    of_keys = difflib.SequenceMatcher(None, typed_key, key).ratio()
    return max(of_keys, 0.9 * is_short_form), whole


def describe(error: BaseException) -> str:
    """For an error that we did not raise: its kind and message, and the user's line if any."""
    where = users_line(error)
    return one_line(error) + (f" (at {where})" if where else "")


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def users_line(error: BaseException) -> str | None:
    """The innermost line of the user's files, or else of a package that they installed."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}"
    standard, installed = (sysconfig.get_path(kind) for kind in ("stdlib", "purelib"))
    own, packaged = None, None
    # The first frame is the one that caught it.
    for frame, line in list(traceback.walk_tb(error.__traceback__))[1:]:
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        if module.partition(".")[0] in _OUR_PACKAGES | _OUR_LIBRARIES or file.startswith("<frozen"):
            continue
        if Path(file).is_relative_to(installed):
            packaged = f"{file}, line {line}"
        elif not Path(file).is_relative_to(standard):
            own = f"{file}, line {line}"
    return own or packaged
