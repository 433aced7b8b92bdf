"""Heads: from features to [batch, actions × atoms]. A scalar head has one atom."""

from torch import Tensor, nn

from apex_core.config import NetworkConfig
from apex_core.nn.noise import linear


class DuelingHead(nn.Module):
    """Q = V + A − mean(A) (Wang et al. 2016, equation 9), for each atom.

    V reads the first `units` features and A the last: the same ones, or a stream each.
    """

    def __init__(self, units: int, actions: int, config: NetworkConfig, bias: bool = True) -> None:
        super().__init__()
        self.value = linear(units, config.outputs_per_action, config, bias)
        self.advantage = linear(units, actions * config.outputs_per_action, config, bias)
        self._units, self._actions = units, actions

    def forward(self, features: Tensor) -> Tensor:
        advantages = self.advantage(features[:, -self._units :]).unflatten(1, (self._actions, -1))
        values: Tensor = self.value(features[:, : self._units])[:, None]
        outputs: Tensor = values + advantages - advantages.mean(1, keepdim=True)
        return outputs.flatten(1)


def make_head(units: int, actions: int, config: NetworkConfig) -> nn.Module:
    bias = config.kind != "table"  # It would tie the states together.
    if config.dueling == "off":
        return linear(units, actions * config.outputs_per_action, config, bias)
    return DuelingHead(units, actions, config, bias)
