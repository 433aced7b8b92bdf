"""Independent random streams, all derived from the run's seed."""

import enum
from collections.abc import Iterable

import numpy as np

from apex_core.arrays import Array


class Stream(enum.IntEnum):
    GAMES = 0
    EXPLORATION = 1
    SHARD = 2
    SAMPLER = 3
    EVALUATOR = 4  # Evaluations during a run.
    TEST = 5  # `apex eval`, and a run's final evaluation.
    NOISE = 6  # Of noisy layers.


def generator(seed: int, stream: Stream, *keys: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *keys)))


def game_seeds(seed: int, incarnation: int, slots: Iterable[int]) -> Array:
    """A seed for each game slot, whichever actor plays it. ALE takes 31 bits."""
    streams = (generator(seed, Stream.GAMES, incarnation, slot) for slot in slots)
    return np.array([stream.integers(2**31) for stream in streams])
