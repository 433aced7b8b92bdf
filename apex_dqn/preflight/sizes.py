"""Roughly how large a run's network is, worked out without importing torch."""

import itertools
import math
from typing import NamedTuple

from apex_core.config import NetworkConfig
from apex_core.experience.spec import ObservationSpec

ATARI = ObservationSpec(dtype="uint8", shape=(84, 84), stack=4)


class Size(NamedTuple):
    parameters: int  # Nearly all are in the layers that read wide inputs.
    multiply_adds: float  # For one observation.


def network_size(config: NetworkConfig, spec: ObservationSpec) -> Size:
    widths, pixels, work = config.channels, math.prod(spec.sides), 0.0
    match config.kind_for(spec):
        case "table" | "linear":
            return Size(spec.values, spec.values)
        case "parts":
            sizes = [network_size(config, picture) for picture in spec.pictures]
            return Size(sum(size[0] for size in sizes), sum(size[1] for size in sizes))
        case "grid":
            inputs = widths[-1] * min(pixels, 64)
        case "mlp":
            inputs = spec.values + config.hidden_units
        case "nature":
            inputs = widths[-1] * pixels // (144 if len(widths) == 3 else 87)
            work = spec.values * config.first_kernel**2 * widths[0] / 17.6
            pairs = zip(itertools.pairwise(widths), (0.184, 0.0625), strict=False)
            work += sum(share * pixels * a * b for (a, b), share in pairs)
        case "impala":
            inputs = widths[-1] * pixels // 4 ** len(widths)
            stages = enumerate(itertools.pairwise((spec.stack, *widths)))
            work = sum(9 * pixels / 4**stage * b * (a + b) for stage, (a, b) in stages)
        case _:
            inputs = widths[-1] * pixels // 144
            work = widths[-1] * (spec.values + 20 * inputs)
    parameters = inputs * config.features * (2 if config.noise_sigma else 1)
    return Size(parameters, work + parameters)
