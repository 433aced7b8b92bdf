"""Torsos: from observations [batch, stack, *shape] to features. The network adds the last ReLU."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from apex_core.config import NetworkConfig
from apex_core.nn.noise import linear
from apex_core.nn.pixels import channels_first, subtract
from apex_core.spec import ObservationSpec

_UNCALIBRATED_SPREAD = 255.0  # Scales pixels to at most 1. Calibration always gives less.
_PATCH_SIDE, _TRANSFORMER_BLOCKS, _ATTENTION_HEADS = 12, 2, 4


class PixelTorso(nn.Module):
    """What the torsos for images share: how their first convolution sees the pixels."""

    def __init__(self, spec: ObservationSpec, config: NetworkConfig, first: nn.Conv2d) -> None:
        super().__init__()
        self.first = first
        self._motion_gain = config.motion_gain if spec.stack > 1 else 1.0
        self._subtract_background = config.subtract_background
        self.background = nn.Buffer(torch.zeros(1, first.in_channels, *spec.shape[:2]))
        self.spread = nn.Buffer(torch.tensor(_UNCALIBRATED_SPREAD))

    @property
    def stages(self) -> list[nn.Module]:
        """The parts that `learner.conv_rates` is for."""
        return [self.first]

    @torch.no_grad()
    def calibrate(self, observations: Tensor) -> None:
        """Find the background, unless these weights have one already.

        Most of a screen never changes. Left in, it drowns the few pixels that matter.
        """
        if self._subtract_background and self.spread == _UNCALIBRATED_SPREAD:
            images = channels_first(observations).float()
            self.background.copy_(images.median(0, keepdim=True).values)
            self.spread.copy_((images - self.background).square().mean().sqrt().clamp(4, 128))

    def look(self, observations: Tensor) -> Tensor:
        x = subtract(channels_first(observations), self.background)
        # The other input transforms are linear, so they are applied to the far smaller filters.
        filters = self.first.weight / self.spread
        if self._motion_gain != 1:
            filters = torch.lerp(filters.mean(1, keepdim=True), filters, self._motion_gain)
        return functional.conv2d(x, filters, self.first.bias, self.first.stride, self.first.padding)


class NatureTorso(PixelTorso):
    """The convolutions of Mnih et al. 2015, or with two widths those of 2013."""

    def __init__(self, spec: ObservationSpec, config: NetworkConfig, features: int) -> None:
        first, second, *third = config.channels
        super().__init__(spec, config, nn.Conv2d(_planes(spec), first, config.first_kernel, 4))
        self.second = nn.Conv2d(first, second, 4, stride=2)
        self.third = nn.Conv2d(second, third[0], 3) if third else None
        sides = np.array(spec.shape[:2])
        for layer in filter(None, (self.first, self.second, self.third)):
            sides = (sides - layer.kernel_size) // layer.stride + 1
        self.linear = linear(config.channels[-1] * int(sides.prod()), features, config)

    @property
    def stages(self) -> list[nn.Module]:
        return [*filter(None, (self.first, self.second, self.third))]

    def forward(self, observations: Tensor) -> Tensor:
        x = self.second(self.look(observations).relu_()).relu_()
        x = x if self.third is None else self.third(x).relu_()
        features: Tensor = self.linear(x.permute(0, 2, 3, 1).flatten(1))
        return features


class ImpalaTorso(PixelTorso):
    """For each width: a convolution, pooling and two residual blocks (Espeholt et al. 2018)."""

    def __init__(self, spec: ObservationSpec, config: NetworkConfig, features: int) -> None:
        widths = config.channels
        super().__init__(spec, config, nn.Conv2d(_planes(spec), widths[0], 3, padding=1))
        self.rest = nn.Sequential()
        for index, width in enumerate(widths):
            entry = [nn.Conv2d(widths[index - 1], width, 3, padding=1)] if index else []
            pool = nn.MaxPool2d(3, stride=2, padding=1)
            self.rest.append(nn.Sequential(*entry, pool, _Residual(width), _Residual(width)))
        area = math.prod(-(-side // 2 ** len(widths)) for side in spec.shape[:2])
        self.linear = linear(widths[-1] * area, features, config)

    def forward(self, observations: Tensor) -> Tensor:
        x = self.rest(self.look(observations)).relu()
        features: Tensor = self.linear(x.permute(0, 2, 3, 1).flatten(1))
        return features


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = nn.Conv2d(width, width, 3, padding=1)
        self.outer = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        # Damped, since each block at full strength would double the variance.
        return torch.add(x, self.outer(self.inner(x.relu()).relu_()), alpha=0.3)


class TransformerTorso(PixelTorso):
    """Self-attention over square patches, after Dosovitskiy et al. 2021."""

    def __init__(self, spec: ObservationSpec, config: NetworkConfig, features: int) -> None:
        width = _ATTENTION_HEADS * -(-config.channels[-1] // _ATTENTION_HEADS)
        padding = tuple((-side % _PATCH_SIDE + 1) // 2 for side in spec.shape[:2])
        patches = nn.Conv2d(
            _planes(spec), width, _PATCH_SIDE, _PATCH_SIDE, (padding[0], padding[1])
        )
        super().__init__(spec, config, patches)
        count = math.prod(-(-side // _PATCH_SIDE) for side in spec.shape[:2])
        self.positions = nn.Parameter(0.02 * torch.randn(count, width))
        sizes = width, _ATTENTION_HEADS, 2 * width
        self.blocks = nn.Sequential()
        for _ in range(_TRANSFORMER_BLOCKS):
            self.blocks.append(
                nn.TransformerEncoderLayer(*sizes, dropout=0, batch_first=True, norm_first=True)
            )
        self.linear = linear(count * width, features, config)

    def forward(self, observations: Tensor) -> Tensor:
        tokens = self.look(observations).flatten(2).transpose(1, 2) + self.positions
        features: Tensor = self.linear(self.blocks(tokens).flatten(1))
        return features


class MlpTorso(nn.Module):
    def __init__(self, spec: ObservationSpec, config: NetworkConfig, features: int) -> None:
        super().__init__()
        self.first = nn.Linear(spec.values, config.hidden_units)
        self.linear = linear(config.hidden_units, features, config)
        self._flatten = Flat(spec, config, features)

    def forward(self, observations: Tensor) -> Tensor:
        features: Tensor = self.linear(self.first(self._flatten(observations)).relu_())
        return features


class Flat(nn.Module):
    """The observation itself, which makes the head a linear model, or on one-hot states a table."""

    def __init__(self, spec: ObservationSpec, config: NetworkConfig, features: int) -> None:
        super().__init__()
        self._is_image = spec.is_image

    def forward(self, observations: Tensor) -> Tensor:
        x = observations.flatten(1).float()
        return x / 255 if self._is_image else x


TORSOS: dict[str, type[nn.Module]] = {
    "table": Flat,
    "linear": Flat,
    "mlp": MlpTorso,
    "nature": NatureTorso,
    "impala": ImpalaTorso,
    "transformer": TransformerTorso,
}


def _planes(spec: ObservationSpec) -> int:
    return spec.stack * math.prod(spec.shape[2:])
