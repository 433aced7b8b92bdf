"""Draws indices in proportion to their masses."""

import numpy as np

from apex_core.arrays import Array, kernel

_FAN_OUT = 8  # A node's children fill one cache line.


class SumTree:
    """Setting or finding one index costs O(log capacity).

    Parents are recomputed from their children in float64, so rounding errors never build up.
    Both walks take a whole batch through one level at a time, which overlaps its cache misses.
    """

    def __init__(self, capacity: int) -> None:
        parents = [-(-capacity // _FAN_OUT)]
        while parents[-1] > 1:
            parents.append(-(-parents[-1] // _FAN_OUT))
        # Where each level starts: the leaves first, the root last.
        self._levels = np.cumsum([0, *parents]) * _FAN_OUT
        self._nodes = np.zeros(self._levels[-1] + 1)
        self.masses = self._nodes[:capacity]

    @property
    def total(self) -> float:
        return float(self._nodes[-1])

    def set(self, indices: Array, masses: Array | float) -> None:
        """Masses must be finite and not negative. Of a repeated index, the last one holds."""
        self.masses[indices] = masses
        _recompute(self._nodes, self._levels, indices % len(self.masses))

    def find(self, fractions: Array) -> Array:
        """The index at each fraction of the total. One with no mass is never returned."""
        return _find(self._nodes, self._levels, fractions * self.total)


@kernel
def _recompute(nodes: Array, levels: Array, indices: Array) -> None:
    for level in range(levels.size - 1):
        previous = -1
        for i in range(indices.size):
            indices[i] = parent = indices[i] // _FAN_OUT
            if parent != previous:
                first, total = levels[level] + parent * _FAN_OUT, 0.0
                for child in range(_FAN_OUT):
                    total += nodes[first + child]
                nodes[levels[level + 1] + parent] = total
            previous = parent


@kernel
def _find(nodes: Array, levels: Array, targets: Array) -> Array:
    indices = np.zeros(targets.size, np.int64)
    for level in range(levels.size - 2, -1, -1):
        for i in range(targets.size):
            first = levels[level] + indices[i] * _FAN_OUT
            # Take the last child with any mass that starts at or before the target. Rounding
            # may carry a target past the end, but never into an empty child.
            chosen, chosen_start, start = 0, 0.0, 0.0
            for child in range(_FAN_OUT):
                mass = nodes[first + child]
                if (mass > 0) & (start <= targets[i]):
                    chosen, chosen_start = child, start
                start += mass
            indices[i] = indices[i] * _FAN_OUT + chosen
            targets[i] -= chosen_start
    return indices
