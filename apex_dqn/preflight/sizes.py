"""How large a run's network is, measured on the real one. Torch is imported only to do that."""

import functools
from typing import NamedTuple

from apex_core.config import NetworkConfig
from apex_core.errors import UsageError, describe
from apex_core.experience.spec import GameSpec


class Size(NamedTuple):
    parameters: int
    multiply_adds: float  # For one observation, as is the next.
    activation_bytes: float


def network_size(config: NetworkConfig, spec: GameSpec) -> Size:
    return _measure(config.model_dump_json(), spec)


@functools.cache
def _measure(config_json: str, spec: GameSpec) -> Size:
    from apex_core.nn.measuring import measure

    try:
        return Size(*measure(spec, NetworkConfig.model_validate_json(config_json)))
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"the network cannot be built and run: {describe(error)}") from error
