"""Numbers that a user's own code logs, in any role. Each metrics row gets their means."""

import threading
from typing import Any, SupportsFloat

Totals = dict[str, tuple[float, int]]

_lock = threading.Lock()
_totals: dict[str, tuple[Any, int]] = {}


def log(name: str, value: SupportsFloat) -> None:
    """Record a number, or a tensor of one element, as the metric `user/NAME`."""
    # A tensor stays on its device until it is collected, so that the GPU is not waited for.
    number: Any = value.detach().float().reshape(()) if hasattr(value, "detach") else float(value)
    with _lock:
        total, count = _totals.get(name, (0.0, 0))
        _totals[name] = total + number, count + 1


def collect() -> Totals:
    """The sum and the count under each name, since the last call in this process."""
    with _lock:
        totals = {name: (float(total), count) for name, (total, count) in _totals.items()}
        _totals.clear()
    return totals
