"""Optimizers that a CUDA graph can capture: the learning rate is a tensor, set in place."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from apex_core.config import LearnerConfig


class CentredRMSProp(torch.optim.Optimizer):
    """θ −= lr × g / sqrt(mean(g²) − mean(g)² + eps), as in the DQN papers.

    torch's RMSprop adds eps outside the root, where the papers' values are far too small.
    """

    def __init__(self, parameters: Sequence[Tensor], lr: Tensor, decay: float, eps: float) -> None:
        super().__init__(parameters, {"lr": lr, "decay": decay, "eps": eps})
        for parameter in parameters:
            self.state[parameter] = {n: torch.zeros_like(parameter) for n in ("mean", "variance")}

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        parameters, decay = group["params"], group["decay"]
        gradients = [parameter.grad for parameter in parameters]
        means = [self.state[parameter]["mean"] for parameter in parameters]
        variances = [self.state[parameter]["variance"] for parameter in parameters]
        # Equal to mean(g²) − mean(g)², but rounding cannot make it negative.
        deviations = torch._foreach_sub(gradients, means)
        torch._foreach_add_(means, deviations, alpha=1 - decay)
        torch._foreach_addcmul_(variances, deviations, deviations, 1 - decay)
        torch._foreach_mul_(variances, decay)

        scales = torch._foreach_add(variances, group["eps"])
        torch._foreach_rsqrt_(scales)
        torch._foreach_mul_(scales, group["lr"])
        torch._foreach_addcmul_(parameters, gradients, scales, -1)


def make_optimizer(
    config: LearnerConfig, parameters: Sequence[Tensor], lr: Tensor
) -> torch.optim.Optimizer:
    if config.optimizer == "rmsprop":
        return CentredRMSProp(parameters, lr, decay=0.95, eps=config.optimizer_eps)
    adam = torch.optim.Adam(
        parameters, lr, eps=config.optimizer_eps, fused=True, capturable=lr.is_cuda
    )
    # Adam would make these at its first step: too late to be captured or restored in place.
    for parameter in parameters:
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        adam.state[parameter] = {"step": torch.zeros((), device=lr.device), **moments}
    return adam


def learning_rate(config: LearnerConfig, updates: int) -> float:
    progress = min(1, updates / config.decay_updates) if config.decay_updates else 0
    return config.learning_rate * (1 - progress * (1 - config.decay_to))
