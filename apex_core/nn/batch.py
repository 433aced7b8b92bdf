"""What a loss is given."""

from typing import NamedTuple

from torch import Tensor


class Batch(NamedTuple):
    observations: Tensor  # [batch, stack, *shape]
    actions: Tensor  # [batch], as are the rest but for `next_observations`.
    returns: Tensor
    discounts: Tensor  # γ ^ (steps in the window), or 0 where the return ended.
    next_observations: Tensor
    weights: Tensor
