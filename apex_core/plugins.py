"""A user's own parts, named as `module:attribute`. Every role imports them for itself."""

import pkgutil
from typing import Any

from apex_core.errors import UsageError


def load(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"cannot import {path}: {error}") from error
