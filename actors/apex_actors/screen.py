"""The standard Atari preprocessing: grey, the brighter of two screens, area-averaged to 84×84.

Done afresh, that costs half as much as emulating the step. Little of a screen changes from one
step to the next, so only the tiles that did are worked out again.
"""

import functools
import math

import ale_py
import numpy as np

from apex_core.arrays import Array, Bytes, kernel

SIDE = 84

_WIDTH = 160
_TILES = 4  # Across. In each, 40 columns of the screen make exactly 21 of the frame.
_TILE_IN, _TILE_OUT = _WIDTH // _TILES, SIDE // _TILES
_UNKNOWN = -1


class Screen:
    """Follows one emulator. `frame` is updated in place."""

    def __init__(self, ale: ale_py.ALEInterface) -> None:
        height, _ = ale.getScreenDims()
        self.frame = np.zeros((SIDE, SIDE), np.uint8)
        self._ale = ale
        self._fresh = np.empty((height, _WIDTH), np.uint8)
        self._screens = np.zeros((2, height, _WIDTH), np.uint8)  # Of palette indices.
        self._changed = np.ones((height, _TILES), np.bool_)
        self._greys = np.full(256, _UNKNOWN, np.int16)
        self._taps = (*_area_taps(height, SIDE), *_area_taps(_TILE_IN, _TILE_OUT))
        self._learn_greys()

    def capture(self, which: int) -> None:
        """Make what the emulator shows now the first (0) or second (1) screen."""
        self._ale.getScreen(self._fresh)
        if not _absorb(self._fresh, self._screens, which, self._changed, self._greys):
            self._learn_greys()

    def render(self) -> Bytes:
        _render(self._screens, self._changed, self._greys, self.frame, *self._taps)
        return self.frame

    def _learn_greys(self) -> None:
        """ALE does not give out its palette, so each colour is looked up when it first shows."""
        self._greys[self._ale.getScreen()] = self._ale.getScreenGrayscale()
        self._greys[0] = 0  # Black in every palette, and what the screens start as.


@functools.cache
def _area_taps(size: int, shrunk: int) -> tuple[Array, Array]:
    """For each output pixel, the input pixels under it and the share of it that each covers."""
    edges = np.arange(shrunk + 1)[:, None] * size / shrunk
    pixels = edges[:-1].astype(np.int64) + np.arange(math.ceil(size / shrunk) + 1)
    overlaps = (np.minimum(pixels + 1, edges[1:]) - np.maximum(pixels, edges[:-1])).clip(0)
    used = overlaps.any(0)
    shares = (overlaps * shrunk / size).astype(np.float32)
    return pixels.clip(max=size - 1)[:, used].copy(), shares[:, used].copy()


@kernel
def _absorb(fresh: Bytes, screens: Bytes, which: int, changed: Array, greys: Array) -> bool:
    """Copy in the tiles that differ, and mark them. Returns whether all their colours are known."""
    pixels, marks = fresh.reshape(-1), changed.reshape(-1)
    new, old = pixels.view(np.uint64), screens[which].reshape(-1).view(np.uint64)
    words, known = _TILE_IN // 8, True
    for tile in range(marks.size):
        difference = np.uint64(0)
        for word in range(words):
            difference |= new[tile * words + word] ^ old[tile * words + word]
        if difference:
            marks[tile] = True
            for word in range(words):
                old[tile * words + word] = new[tile * words + word]
            for x in range(_TILE_IN):
                known &= greys[pixels[tile * _TILE_IN + x]] != _UNKNOWN
    return known


@kernel
def _render(
    screens: Bytes,
    changed: Array,
    greys: Array,
    frame: Bytes,
    rows: Array,
    row_shares: Array,
    columns: Array,
    column_shares: Array,
) -> None:
    """Sums go across and then down, in float32, to round as OpenCV's INTER_AREA does."""
    pooled, sums = np.empty(_TILE_IN, np.float32), np.empty(_TILE_OUT, np.float32)
    for y in range(SIDE):
        for tile in range(_TILES):
            stale = False
            for tap in range(rows.shape[1]):
                stale |= changed[rows[y, tap], tile]
            if not stale:
                continue
            sums[:] = 0
            for tap in range(rows.shape[1]):
                row, left = np.uint64(rows[y, tap]), np.uint64(tile * _TILE_IN)
                for x in range(_TILE_IN):
                    column = left + np.uint64(x)
                    pooled[x] = max(greys[screens[0, row, column]], greys[screens[1, row, column]])
                for x in range(_TILE_OUT):
                    across = np.float32(0)
                    for i in range(3):
                        across += pooled[np.uint64(columns[x, i])] * column_shares[x, i]
                    sums[x] += across * row_shares[y, tap]
            for x in range(_TILE_OUT):
                frame[y, tile * _TILE_OUT + x] = np.rint(sums[x])
    changed[:] = False
