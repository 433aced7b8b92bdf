"""Optimizers that a CUDA graph can capture: the learning rate is a tensor, set in place."""

from typing import Any

import torch
from torch import Tensor, nn

from apex_core.config import LearnerConfig
from apex_core.nn.networks import QNetwork

Group = dict[str, Any]


class CentredRMSProp(torch.optim.Optimizer):
    """θ −= lr × g / sqrt(mean(g²) − mean(g)² + eps), as in the DQN papers.

    torch's RMSprop adds eps outside the root, where the papers' values are far too small.
    """

    def __init__(self, groups: list[Group], decay: float, eps: float) -> None:
        super().__init__(groups, {"decay": decay, "eps": eps})
        for parameter in (each for group in groups for each in group["params"]):
            self.state[parameter] = {n: torch.zeros_like(parameter) for n in ("mean", "variance")}

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            self._step(group)

    def _step(self, group: Group) -> None:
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


def parameter_groups(network: QNetwork, loss: nn.Module, config: LearnerConfig) -> list[Group]:
    """Each group's step size is `rate` times the schedule's.

    Adam moves every weight by about the same amount. A convolution has few inputs and so large
    weights, and at the rate that suits the wide linear layer it would stay much as it began.
    """
    trained = (p for p in (*network.parameters(), *loss.parameters()) if p.requires_grad)
    rates: dict[Tensor, float] = dict.fromkeys(trained, 1.0)
    for torso in network.picture_torsos:
        for layer, rate in zip(torso.stages, config.conv_rates, strict=False):
            rates |= dict.fromkeys(layer.parameters(), rate)
    device = next(network.parameters()).device
    return [
        {
            "params": [parameter for parameter in rates if rates[parameter] == rate],
            "rate": rate,
            "lr": torch.tensor(rate * config.learning_rate, device=device),
        }
        for rate in sorted(set(rates.values()))
    ]


def make_optimizer(config: LearnerConfig, groups: list[Group]) -> torch.optim.Optimizer:
    if config.optimizer == "rmsprop":
        return CentredRMSProp(groups, decay=0.95, eps=config.optimizer_eps)
    if config.optimizer == "sgd":
        return torch.optim.SGD(groups, fused=True)
    device = groups[0]["lr"].device
    adam = torch.optim.Adam(
        groups, eps=config.optimizer_eps, fused=True, capturable=device.type == "cuda"
    )
    # Adam would make these at its first step: too late to be captured or restored in place.
    for group in groups:
        for parameter in group["params"]:
            moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            adam.state[parameter] = {"step": torch.zeros((), device=device), **moments}
    return adam


def learning_rate(config: LearnerConfig, updates: int) -> float:
    progress = min(1, updates / config.decay_updates) if config.decay_updates else 0
    return config.learning_rate * (1 - progress * (1 - config.decay_to))
