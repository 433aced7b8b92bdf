"""Array type names, and the decorator for compiled loops."""

import ast
import functools
import hashlib
import sys
from collections.abc import Callable
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching
from numpy.typing import NDArray

Array = NDArray[Any]
Bytes = NDArray[np.uint8]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile with Numba: cached on disk, free of the GIL, and with no bounds checks."""
    options = {"nogil": True, "error_model": "numpy"}
    # The setting is global, and a user's own Numba code must not get our locator.
    users_locators = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{_CacheLocator.__name__}"
    try:
        return cast(_Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder can be written to, so each process compiles for itself.
        return cast(_Function, numba.njit(**options)(function))
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = users_locators


class _CacheLocator:
    """Keeps Numba's choice of folder, and makes the cache stale when an imported file changes.

    Numba looks at a kernel's own file alone, yet compiles in other files' kernels and constants.
    """

    @staticmethod
    def from_function(function: Callable[..., Any], file: str) -> Any:
        for kind in (
            caching.UserProvidedCacheLocator,
            caching.InTreeCacheLocator,
            caching.UserWideCacheLocator,
        ):
            if locator := kind.from_function(function, file):
                locator.get_source_stamp = lambda: _source_digests(function.__module__)
                return locator
        return None


def _source_digests(module: str) -> dict[str, bytes]:
    """Of a module and all that it imports, directly or not, from its own package and the core."""
    packages = {name.partition(".")[0] for name in (module, __name__)}
    digests, waiting = {}, [module]
    while waiting:
        name = waiting.pop()
        if name not in digests and name.partition(".")[0] in packages and name in sys.modules:
            digests[name], imports = _digest_and_imports(name)
            waiting += imports
    return digests


@functools.cache
def _digest_and_imports(name: str) -> tuple[bytes, list[str]]:
    """Top-level imports only. In `from a import b`, either `a` or `a.b` may be the module."""
    module, imports = sys.modules[name], []
    source = Path(module.__file__).read_bytes() if module.__file__ else b""
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.__package__)
            imports += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return hashlib.sha256(source).digest(), imports


@kernel
def copy_bytes(source: Bytes, target: Bytes) -> None:
    """Fill the start of `target`. This loop is vectorized; Numba's slice assignment is not."""
    for i in range(source.size):
        target[i] = source[i]
