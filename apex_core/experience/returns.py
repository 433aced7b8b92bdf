"""N-step returns. Actors and the learner both fold rewards here, so they cannot disagree."""

from typing import NamedTuple

import numpy as np

from apex_core.arrays import Array, kernel
from apex_core.config import ReturnsConfig
from apex_core.experience.chunks import LIFE_LOST, PLAYED, TERMINATED


class Folded(NamedTuple):
    """A transition's target is `returns + discounts * value(next observation)`."""

    returns: Array
    discounts: Array


def fold(windows: Array, config: ReturnsConfig) -> Folded:
    """Fold windows of step records [..., n]. A short window is padded with zeros."""
    ending = TERMINATED | (LIFE_LOST if config.life_loss_ends_return else 0)
    bound = 1.0 if config.clip_rewards else np.inf
    *shape, n = windows.shape
    rewards, flags = (np.ascontiguousarray(windows[k]).reshape(-1, n) for k in ("reward", "flags"))
    returns, discounts = _fold(rewards, flags, config.gamma, bound, ending)
    return Folded(returns.reshape(shape), discounts.reshape(shape))


@kernel
def _fold(
    rewards: Array, flags: Array, gamma: float, bound: float, ending: int
) -> tuple[Array, Array]:
    count, n = rewards.shape
    returns, discounts = np.empty(count, np.float32), np.empty(count, np.float32)
    for row in range(count):
        total, discount = 0.0, 1.0
        for step in range(n):
            if not flags[row, step] & PLAYED:
                break
            total += discount * min(max(rewards[row, step], -bound), bound)
            discount = 0.0 if flags[row, step] & ending else discount * gamma
        returns[row], discounts[row] = total, discount
    return returns, discounts


def typical_reward(rewards: Array, config: ReturnsConfig) -> tuple[float, int]:
    """The root mean square of those that are not zero, as they are learned, and their count."""
    earned = rewards[rewards != 0].astype(np.float64)
    earned = earned.clip(-1, 1) if config.clip_rewards else earned
    return float(np.sqrt(np.square(earned).mean())) if earned.size else 1.0, earned.size
