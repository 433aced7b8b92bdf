"""Names for the classes and functions that a user hands over in Python."""

import contextlib
import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

from apex_core.user import plugins


def provide(target: Callable[..., Any]) -> str:
    """A name under which `plugins.load` finds it in this process.

    Where other processes could not import it, the name ends in a digest of its code and of the
    values that it uses, so that two lambdas, or the `make_env` of two scripts, get two folders.
    """
    named = target.func if isinstance(target, functools.partial) else target
    named = named if hasattr(named, "__qualname__") else type(named)
    path = f"{named.__module__}:{named.__qualname__}"
    if named is not target or not _is_importable(target):
        path += "#" + hashlib.sha256(repr(_essence(target, {})).encode()).hexdigest()[:8]
    plugins.provided[path] = target
    return path


def _is_importable(target: Any) -> bool:
    if target.__module__ == "builtins":
        return True
    found: Any = sys.modules.get(target.__module__)
    for name in target.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is target and target.__module__ != "__main__"


def _essence(value: Any, seen: dict[int, Any]) -> Any:
    """Plain data that is the same for the same code and values, in any process."""
    if isinstance(value, str | bytes | int | float | None):
        return value
    if id(value) in seen:
        return list(seen).index(id(value))
    seen[id(value)] = value  # Kept alive, so that no other object gets its id.
    inner = functools.partial(_essence, seen=seen)
    if inspect.ismodule(value):
        return value.__name__
    if isinstance(value, Mapping):
        return inner(list(value.items()))
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if isinstance(value, set | frozenset):
        return sorted(repr(inner(each)) for each in value)
    if isinstance(value, functools.partial):
        return inner((value.func, value.args, value.keywords))
    if isinstance(value, CodeType):
        return inner((value.co_code, value.co_consts, value.co_names))
    if inspect.ismethod(value):
        return inner((value.__func__, value.__self__))
    if inspect.isfunction(value) or inspect.isclass(value):
        return value.__qualname__, None if _is_importable(value) else inner(_definition(value))
    if not _is_importable(type(value)):
        return inner((type(value), getattr(value, "__dict__", None)))
    with contextlib.suppress(Exception):  # Arrays, spaces, paths and the like.
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    return type(value).__qualname__


def _definition(value: Any) -> Any:
    if inspect.isclass(value):
        hidden = ("__dict__", "__firstlineno__", "__weakref__", "__slotnames__")
        return value.__bases__, {k: v for k, v in vars(value).items() if k not in hidden}
    used = inspect.getclosurevars(value)
    return value.__code__, value.__defaults__, value.__kwdefaults__, used.nonlocals, used.globals
