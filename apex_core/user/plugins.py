"""A user's own parts, named as `module:attribute` or `path/file.py:attribute`.

Every role imports them for itself. Those that were handed over as objects are in `provided`.
"""

import functools
import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from apex_core.errors import UsageError, describe, unknown

provided: dict[str, Any] = {}


def split(path: str) -> tuple[str, str]:
    """The module or file, and the attribute. A `#` and what follows only tell objects apart."""
    module, _, attribute = path.rpartition(":" if ":" in path else ".")
    return module, attribute.partition("#")[0]


def is_local(path: str) -> bool:
    """Whether only this process has it, as with what a script or a notebook defines."""
    return path.startswith("__main__") or "#" in path


def with_absolute_file(path: str) -> str:
    """So that it means the same in any folder. Raises UsageError if there is no such file."""
    module, attribute = split(path)
    if not module.endswith(".py"):
        return path
    if not (file := Path(module).expanduser()).is_file():
        raise UsageError(f"cannot import {path}: there is no file {module}")
    return f"{file.resolve()}:{attribute}"


def load(path: str) -> Any:
    if path in provided:
        return provided[path]
    found: Any = module_of(path)
    for name in split(path)[1].split("."):
        if not hasattr(found, name):
            names = [each for each, value in vars(found).items() if callable(value)]
            reason: object = unknown("name", name, names)
            if is_local(path):
                reason = "only the script or notebook that defined it can use it"
            raise UsageError(f"cannot import {path}: {reason}")
        found = getattr(found, name)
    return found


def module_of(path: str) -> ModuleType:
    name = split(path)[0]
    try:
        return _import_file(Path(name)) if name.endswith(".py") else importlib.import_module(name)
    except Exception as error:
        raise UsageError(f"cannot import {path}: {describe(error)}") from error


def _import_file(file: Path) -> ModuleType:
    if not file.exists():  # On another node of a cluster, or in a project that has been moved.
        return importlib.import_module(file.stem)
    if str(file.parent) not in sys.path:  # For its neighbours. Last, so that it hides nothing.
        sys.path.append(str(file.parent))
    found = importlib.util.find_spec(file.stem) if file.stem.isidentifier() else None
    if found and found.origin and Path(found.origin).resolve() == file:
        return importlib.import_module(file.stem)
    name = f"_file_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"  # Its own name is taken.
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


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
