"""Noisy layers (Fortunato et al. 2018), which explore by perturbing their own weights."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from apex_core.config import NetworkConfig


class NoisyLinear(nn.Linear):
    """y = (W + σ_W ⊙ ε_out ε_inᵀ) x + b + σ_b ⊙ ε_out, with ε = sign(z) √|z| and z normal.

    Every row of a batch, and so every game, gets noise of its own. It is applied to the inputs
    and outputs, which costs one more product and needs no weight matrix for each row.
    """

    def __init__(self, inputs: int, outputs: int, sigma: float, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        scale = sigma / math.sqrt(inputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), scale))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), scale))
        self.is_noisy = False
        self.generator: torch.Generator | None = None

    def forward(self, x: Tensor) -> Tensor:
        mean = super().forward(x)
        if not self.is_noisy:
            return mean
        spread = functional.linear(x * self._noise(x), self.weight_sigma, self.bias_sigma)
        return mean + self._noise(mean) * spread

    def _noise(self, like: Tensor) -> Tensor:
        z = torch.randn(like.shape, generator=self.generator, device=like.device)
        return z.abs().sqrt_().copysign_(z).to(like.dtype)


def linear(inputs: int, outputs: int, config: NetworkConfig, bias: bool = True) -> nn.Linear:
    if config.noise_sigma is None:
        return nn.Linear(inputs, outputs, bias)
    return NoisyLinear(inputs, outputs, config.noise_sigma, bias)


def turn_on(network: nn.Module, generator: torch.Generator | None) -> None:
    """Actors and the learner do this, and evaluation does not. None is the device's generator."""
    for layer in network.modules():
        if isinstance(layer, NoisyLinear):
            layer.is_noisy, layer.generator = True, generator
