"""`apex export`: a policy as a `torch.export` program, which runs without this package."""

import io
from pathlib import Path

import torch

from apex_core.errors import UsageError
from apex_core.experience.spec import GameSpec
from apex_core.nn.networks import QNetwork
from apex_core.system.files import write_whole
from apex_dqn.policy.scoring import load_policy


class _Values(torch.nn.Module):
    """In the game's own units, as `Policy.q_values` gives them."""

    def __init__(self, network: QNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        values: torch.Tensor = self.network(observations)
        return values * unit.size if (unit := self.network.reward_unit) else values


def export(path: Path, out: Path, allow_import: bool = False) -> GameSpec:
    if out.suffix != ".pt2":
        raise UsageError(f"--out takes a name that ends in .pt2, not {str(out)!r}")
    policy = load_policy(path, allow_import)
    spec = policy.info.spec.observation
    example = torch.zeros((2, spec.stack, *spec.shape), dtype=getattr(torch, spec.dtype))
    any_batch = ({0: torch.export.Dim.DYNAMIC},)
    for tensor in policy.network.state_dict(keep_vars=True).values():
        tensor.data = tensor.data.contiguous()  # The archive does not expect channels-last.
    program = torch.export.export(_Values(policy.network), (example,), dynamic_shapes=any_batch)
    file = io.BytesIO()
    torch.export.save(program, file, extra_files={"apex_dqn.json": policy.info.model_dump_json()})
    write_whole(out, file.getvalue())
    return policy.info.spec
