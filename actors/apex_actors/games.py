"""A batch of games that are stepped together and start again by themselves."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from apex_core.arrays import Array
from apex_core.experience.chunks import LIFE_LOST, PLAYED, TERMINATED, TRUNCATED
from apex_core.experience.spec import GameSpec

Camera = Callable[[Array], None]  # Is given every frame, in colour.
Heartbeat = Callable[[], None]  # Is called whenever one game has answered, however slow the batch.


def no_heartbeat() -> None:
    pass


class Outcome(NamedTuple):
    """What one step did to each game. Frames are as `FrameLayout` packs them."""

    frames: Array  # What the action led to, also where that is a game's last frame.
    rewards: Array  # Raw.
    flags: Array
    ended: Array  # The rows whose game is over.
    first_frames: Array  # Of the games that take their place.


class Games(Protocol):
    spec: GameSpec
    action_names: list[str]
    has_numbered_states: bool  # Which it shows as one-hot vectors.
    frames_per_s: float  # When it is watched.

    def reset(self, seeds: Array) -> Array:
        """Start every game. Returns the first frames."""

    def step(self, actions: Array) -> Outcome: ...

    def close(self) -> None: ...


def step_flags(terminated: Array, truncated: Array, life_lost: Array | bool = False) -> Array:
    truncated = truncated & ~terminated  # A game that ends on its last allowed frame has ended.
    flags = PLAYED + LIFE_LOST * life_lost + TERMINATED * terminated + TRUNCATED * truncated
    return np.asarray(flags, np.uint8)
