"""Smooths runs' curves, and brings them onto one axis over the stretch that all have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apex_core.arrays import Array

BINS = 50


class Curves(NamedTuple):
    x: Array  # [points]
    seeds: Array  # [seeds, points]


def align(curves: Sequence[tuple[Array, Array]]) -> Curves | None:
    """Each seed's points are averaged within bins, and joined by straight lines.

    Seeds with no point yet are left out. None if no stretch is common to the others.
    """
    if not (curves := [curve for curve in curves if curve[0].size]):
        return None
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    if start > end:
        return None
    grid = np.unique(np.linspace(start, end, BINS + 1))
    width = (end - start) / BINS or 1
    return Curves(grid, np.array([np.interp(grid, *_binned(*c, start, width)) for c in curves]))


def smooth(x: Array, y: Array) -> tuple[Array, Array]:
    """One curve over all of its own length."""
    return _binned(x, y, x[0], (x[-1] - x[0]) / BINS or 1)


def _binned(x: Array, y: Array, start: float, width: float) -> tuple[Array, Array]:
    _, bins, counts = np.unique(
        np.round((x - start) / width), return_inverse=True, return_counts=True
    )
    return np.bincount(bins, x) / counts, np.bincount(bins, y) / counts
