"""A bonus for new states, by random network distillation (Burda et al. 2019)."""

import math

import torch
from torch import Tensor, nn

from apex_core.experience.spec import SMALLEST_SCREEN, ObservationSpec
from apex_core.nn.batch import Batch
from apex_core.nn.losses import Loss, LossOutput
from apex_core.nn.networks import QNetwork, initialise
from apex_core.nn.pixels import channels_first

_HIDDEN, _OUTPUTS = 128, 64
_MOST_DEVIATIONS = 5
_MOST_BONUS = 5  # In units of `scale`.


class NoveltyBonus(nn.Module):
    """Wraps any loss. A predictor learns a fixed random network's outputs on the states that are
    sampled, and its error on the state that a window ends in is added to that window's return.

    The bonus is worked out at each draw, so replay never holds a stale one.
    """

    def __init__(self, loss: Loss, spec: ObservationSpec, scale: float) -> None:
        super().__init__()
        self.loss, self._scale = loss, scale
        self._height_axis = spec.height_axis if _is_screen(spec) else None
        self.fixed, self.predictor = _embedding(spec).requires_grad_(False), _embedding(spec)
        # Means over all updates. Were they of recent ones, the bonus could never fade.
        self.updates, self.mean_error = nn.Buffer(torch.zeros(())), nn.Buffer(torch.zeros(()))
        self.mean, self.variance = (nn.Buffer(torch.zeros(1, *spec.shape)) for _ in range(2))

    def schedule(self, updates: int) -> None:
        if inner := getattr(self.loss, "schedule", None):
            inner(updates)

    def forward(self, online: QNetwork, target: QNetwork, batch: Batch) -> LossOutput:
        self.updates.add_(1)
        frames = self._standardised(batch.next_observations[:, -1:].float())
        errors = (self.predictor(frames) - self.fixed(frames)).square().mean(1)
        with torch.no_grad():
            self.mean_error.lerp_(errors.mean(), 1 / self.updates)
            bonus = self._scale * (errors / (self.mean_error + 1e-12)).clamp(max=_MOST_BONUS)
        output = self.loss(online, target, batch._replace(returns=batch.returns + bonus))
        # This trains the predictor, and leaves the value of the loss as it was.
        return output._replace(losses=output.losses + (errors - errors.detach()))

    def _standardised(self, frames: Tensor) -> Tensor:
        self.mean.lerp_(frames.mean(0), 1 / self.updates)
        centred = frames - self.mean
        self.variance.lerp_(centred.square().mean(0), 1 / self.updates)
        scaled = (centred * (self.variance + 1e-8).rsqrt()).clamp(
            -_MOST_DEVIATIONS, _MOST_DEVIATIONS
        )
        return scaled if self._height_axis is None else channels_first(scaled, self._height_axis)


def _is_screen(spec: ObservationSpec) -> bool:
    return spec.is_image and min(spec.sides) >= SMALLEST_SCREEN


def _embedding(spec: ObservationSpec) -> nn.Module:
    layers, inputs = nn.Sequential(), math.prod(spec.shape)
    if _is_screen(spec):
        height, width = spec.sides
        layers.extend([nn.Conv2d(spec.planes // spec.stack, 8, 4, 4), nn.LeakyReLU()])
        layers.extend([nn.Conv2d(8, 16, 3, 3), nn.LeakyReLU()])
        inputs = 16 * (height // 12) * (width // 12)
    layers.extend(
        [nn.Flatten(), nn.Linear(inputs, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _OUTPUTS)]
    )
    initialise(layers, gain=1.0)
    return layers
