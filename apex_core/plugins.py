"""A user's own parts, named as `module:attribute`. Every role imports them for itself."""

import functools
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from apex_core.errors import UsageError


def load(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"cannot import {path}: {error}") from error


def bind(path: str, arguments: Mapping[str, Any]) -> Any:
    """A class is given the arguments once, and a function with every call."""
    target = load(path)
    return (
        target(**arguments) if inspect.isclass(target) else functools.partial(target, **arguments)
    )


def check_arguments(path: str, arguments: Mapping[str, Any]) -> None:
    try:
        inspect.signature(load(path)).bind_partial(**arguments)
    except ValueError:  # Compiled functions need not tell their arguments.
        load(path)
    except TypeError as error:
        raise UsageError(f"{path} does not take the arguments given for it: {error}") from None


def is_graph_safe(path: str) -> bool:
    """Its Python code runs only once in a CUDA graph, so it must say that it can bear that."""
    return bool(getattr(load(path), "cuda_graph_safe", False))
