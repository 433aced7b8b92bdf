"""Losses give one value per sample. The learner applies importance weights and takes the mean."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

Network = Callable[[Tensor], Tensor]


class Batch(NamedTuple):
    observations: Tensor  # [batch, stack, *shape]
    actions: Tensor  # [batch], as are the rest but for `next_observations`.
    returns: Tensor
    discounts: Tensor  # γ ^ (steps in the window), or 0 where the return ended.
    next_observations: Tensor
    weights: Tensor


class LossOutput(NamedTuple):
    losses: Tensor  # [batch], as are the rest.
    errors: Tensor  # What the priority rule is given.
    values: Tensor  # Of the actions taken, for the metrics.


Loss = Callable[[Network, Network, Batch], LossOutput]


def double_q_targets(
    returns: Tensor, discounts: Tensor, selecting: Tensor, evaluating: Tensor
) -> Tensor:
    """G + γⁿ Q_evaluating(s', argmax Q_selecting(s')) (van Hasselt et al. 2016, equation 4).

    `returns` and `discounts` are [batch]; the two sets of values are [batch, actions].
    """
    return returns + discounts * evaluating.gather(1, selecting.argmax(1, keepdim=True))[:, 0]


def huber(errors: Tensor) -> Tensor:
    return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")


def half_square(errors: Tensor) -> Tensor:
    return 0.5 * errors.square()


PENALTIES = {"huber": huber, "mse": half_square}


@dataclass(frozen=True)
class QLearningLoss:
    penalty: Callable[[Tensor], Tensor]
    double: bool

    def __call__(self, online: Network, target: Network, batch: Batch) -> LossOutput:
        with torch.no_grad():
            evaluating = target(batch.next_observations)
            selecting = online(batch.next_observations) if self.double else evaluating
            targets = double_q_targets(batch.returns, batch.discounts, selecting, evaluating)
        values = online(batch.observations).gather(1, batch.actions[:, None])[:, 0]
        errors = targets - values
        return LossOutput(self.penalty(errors), errors, values)
