"""Q-networks: a torso, which may run in bf16, under a head that always runs in fp32.

Q-values of neighbouring actions often differ by less than bf16 can tell apart.
"""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from apex_core import plugins
from apex_core.config import NetworkConfig
from apex_core.nn.pixels import channels_first, subtract
from apex_core.spec import GameSpec, ObservationSpec

_UNCALIBRATED_SPREAD = 255.0  # Scales pixels to at most 1. Calibration always gives less.


class ConvTorso(nn.Module):
    """The convolutions of Mnih et al. 2015, and one linear layer."""

    def __init__(self, spec: ObservationSpec, config: NetworkConfig, features: int) -> None:
        super().__init__()
        height, width, *colours = spec.shape
        first, second, third = config.channels
        self.first = nn.Conv2d(
            spec.stack * math.prod(colours), first, config.first_kernel, stride=4
        )
        self.second = nn.Conv2d(first, second, 4, stride=2)
        self.third = nn.Conv2d(second, third, 3)
        sides = np.array([height, width])
        for layer in self.convolutions:
            sides = (sides - layer.kernel_size) // layer.stride + 1
        self.linear = nn.Linear(third * int(sides.prod()), features)
        self._motion_gain = config.motion_gain if spec.stack > 1 else 1.0
        self._subtract_background = config.subtract_background
        self.background = nn.Buffer(torch.zeros(1, self.first.in_channels, height, width))
        self.spread = nn.Buffer(torch.tensor(_UNCALIBRATED_SPREAD))

    @property
    def convolutions(self) -> tuple[nn.Conv2d, ...]:
        return self.first, self.second, self.third

    @torch.no_grad()
    def calibrate(self, observations: Tensor) -> None:
        """Find the background, unless these weights have one already.

        Most of a screen never changes. Left in, it drowns the few pixels that matter.
        """
        if self._subtract_background and self.spread == _UNCALIBRATED_SPREAD:
            images = channels_first(observations).float()
            self.background.copy_(images.median(0, keepdim=True).values)
            self.spread.copy_((images - self.background).square().mean().sqrt().clamp(4, 128))

    def forward(self, observations: Tensor) -> Tensor:
        x = subtract(channels_first(observations), self.background)
        # The other input transforms are linear, so they are applied to the far smaller filters.
        filters = self.first.weight / self.spread
        if self._motion_gain != 1:
            filters = torch.lerp(filters.mean(1, keepdim=True), filters, self._motion_gain)
        x = functional.conv2d(x, filters, self.first.bias, self.first.stride).relu_()
        x = self.third(self.second(x).relu_()).relu_()
        features: Tensor = self.linear(x.permute(0, 2, 3, 1).flatten(1))
        return features


class MlpTorso(nn.Module):
    def __init__(self, spec: ObservationSpec, config: NetworkConfig, features: int) -> None:
        super().__init__()
        self.first = nn.Linear(spec.stack * math.prod(spec.shape), config.hidden_units)
        self.linear = nn.Linear(config.hidden_units, features)

    def forward(self, observations: Tensor) -> Tensor:
        features: Tensor = self.linear(self.first(observations.flatten(1).float()).relu_())
        return features


class DuelingHead(nn.Module):
    """Q = V + A − mean(A) (Wang et al. 2016, equation 9).

    V reads the first `units` features and A the last: the same ones, or a stream each.
    """

    def __init__(self, units: int, actions: int) -> None:
        super().__init__()
        self.value = nn.Linear(units, 1)
        self.advantage = nn.Linear(units, actions)
        self._units = units

    def forward(self, features: Tensor) -> Tensor:
        advantages: Tensor = self.advantage(features[:, -self._units :])
        values: Tensor = self.value(features[:, : self._units])
        return values + advantages - advantages.mean(1, keepdim=True)


class QNetwork(nn.Module):
    """Maps observations [batch, stack, *shape] to fp32 action values [batch, actions]."""

    def __init__(self, spec: GameSpec, config: NetworkConfig, bf16: bool = False) -> None:
        super().__init__()
        units, features = config.hidden_units, config.features
        built_in = ConvTorso if spec.observation.is_image else MlpTorso
        torso = plugins.load(config.torso) if config.torso else built_in
        self.torso: nn.Module = torso(spec.observation, config, features, **config.torso_args)
        self.norm = nn.LayerNorm(features) if config.layer_norm else nn.Identity()
        self.head = (nn.Linear if config.dueling == "off" else DuelingHead)(units, spec.actions)
        # Pixels are exact in bf16. Other observations are not, and an MLP is cheap anyway.
        self.bf16 = bf16 and torso is ConvTorso
        if torso is built_in:
            _initialise(self.torso, gain=1.0)
        _initialise(self.head, gain=0.01)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, observations: Tensor) -> Tensor:
        device = observations.device.type
        with torch.autocast(device, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            features = self.torso(observations)
        values: Tensor = self.head(self.norm(features.float()).relu())
        return values

    def calibrate(self, observations: Tensor) -> None:
        """The learner calls this with its first batch."""
        if isinstance(self.torso, ConvTorso):
            self.torso.calibrate(observations)

    def freeze(self) -> Self:
        """Make this a network for inference, whose weights are rounded once and not per call."""
        if self.bf16:
            # The first layer's filters are still to be transformed, which needs their precision.
            for layer in list(self.torso.children())[1:]:
                layer.bfloat16()
        return self.requires_grad_(False)


def uses_bf16(precision: str, device: torch.device) -> bool:
    """`auto` takes bf16 only where the hardware has it: emulated, it is slower than fp32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def _initialise(module: nn.Module, gain: float) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.normal_(layer.weight, std=gain * math.sqrt(2 / layer.weight[0].numel()))
            assert layer.bias is not None
            nn.init.zeros_(layer.bias)
