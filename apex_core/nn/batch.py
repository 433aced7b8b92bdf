"""What a loss is given."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Batch(NamedTuple):
    observations: Tensor  # [batch, stack, *shape]
    actions: Tensor  # [batch], as are the rest but for `next_observations` and the masks.
    returns: Tensor  # In the same unit as the networks' values.
    discounts: Tensor  # γ ^ (steps in the window), or 0 where the return ended.
    next_observations: Tensor
    weights: Tensor
    masks: Tensor | None = None  # [batch, actions], true where legal, if the game has masks.
    next_masks: Tensor | None = None

    @property
    def tensors(self) -> list[Tensor]:
        return [field for field in self if field is not None]

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(*map(function, self.tensors))
