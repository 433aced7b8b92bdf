"""Array type names, and the decorator for compiled loops."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bytes = NDArray[np.uint8]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile with Numba: cached on disk, free of the GIL, and with no bounds checks."""
    return cast(_Function, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


@kernel
def copy_bytes(source: Bytes, target: Bytes) -> None:
    """Fill the start of `target`. This loop is vectorized; Numba's slice assignment is not."""
    for i in range(source.size):
        target[i] = source[i]
