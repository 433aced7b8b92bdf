"""The rule that turns errors into priorities. Actors and the learner are handed the same one."""

from collections.abc import Callable

import numpy as np

from apex_core.arrays import Array

PriorityRule = Callable[[Array], Array]

_FLOOR = 1e-6  # Keeps a perfectly predicted transition drawable.


def absolute_error(errors: Array) -> Array:
    """p = |δ| + ε (Schaul et al. 2016, section 3.3). The shard applies the exponent α."""
    priorities: Array = np.abs(errors) + _FLOOR
    return priorities
