"""A Q-network: a torso, which may run in bf16, under a head that always runs in fp32.

Q-values of neighbouring actions often differ by less than bf16 can tell apart.
"""

import math
from typing import Self

import torch
from torch import Tensor, nn

from apex_core import plugins
from apex_core.config import NetworkConfig
from apex_core.nn.distributions import make_distribution
from apex_core.nn.heads import make_head
from apex_core.nn.torsos import TORSOS, Flat, PixelTorso
from apex_core.spec import GameSpec


class QNetwork(nn.Module):
    """Maps observations [batch, stack, *shape] to fp32 action values [batch, actions]."""

    def __init__(self, spec: GameSpec, config: NetworkConfig, bf16: bool = False) -> None:
        super().__init__()
        kind = config.kind_for(spec.observation)
        torso = plugins.load(config.torso) if config.torso else TORSOS[kind]
        self.torso: nn.Module = torso(
            spec.observation, config, config.features, **config.torso_args
        )
        self._is_deep = torso is not Flat
        has_norm = config.layer_norm and self._is_deep
        self.norm = nn.LayerNorm(config.features) if has_norm else nn.Identity()
        units = config.hidden_units if self._is_deep else spec.observation.values
        self.head = make_head(units, spec.actions, config)
        self.distribution = make_distribution(config)
        self._actions = spec.actions
        # Pixels are exact in bf16. Other observations are not, and an MLP is cheap anyway.
        self.bf16 = bf16 and isinstance(self.torso, PixelTorso)
        if not config.torso:
            initialise(self.torso, gain=1.0)
        initialise(self.head, gain=0.01)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, observations: Tensor) -> Tensor:
        return self.distribution.mean(self.atoms(observations))

    def atoms(self, observations: Tensor) -> Tensor:
        """[batch, actions, atoms]; `distribution` says what they mean."""
        device = observations.device.type
        with torch.autocast(device, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            features = self.torso(observations)
        if self._is_deep:
            features = self.norm(features.float()).relu()
        atoms: Tensor = self.head(features).unflatten(1, (self._actions, -1))
        return atoms

    def calibrate(self, observations: Tensor) -> None:
        """The learner calls this with its first batch."""
        if isinstance(self.torso, PixelTorso):
            self.torso.calibrate(observations)

    def freeze(self) -> Self:
        """Make this a network for inference, whose weights are rounded once and not per call."""
        if self.bf16:
            for layer in self.torso.modules():
                # The first layer's filters are still to be transformed, which needs precision.
                if isinstance(layer, nn.Linear | nn.Conv2d) and layer is not self.torso.first:
                    layer.bfloat16()
        return self.requires_grad_(False)


def uses_bf16(precision: str, device: torch.device) -> bool:
    """`auto` takes bf16 only where the hardware has it: emulated, it is slower than fp32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def initialise(module: nn.Module, gain: float) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.normal_(layer.weight, std=gain * math.sqrt(2 / layer.weight[0].numel()))
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
