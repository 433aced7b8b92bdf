"""A Q-network ready to play, and its file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch

from apex_core.arrays import Array
from apex_core.errors import RunError, UsageError
from apex_core.nn.networks import QNetwork, uses_bf16
from apex_core.policy_file import METADATA_KEY, PolicyInfo, read_info

_SLICE = 64  # Larger batches push the activations out of a core's cache.


class Policy:
    """Runs on the CPU. Observations are arrays [batch, stack, *shape], oldest frame first."""

    def __init__(self, info: PolicyInfo, precision: str = "fp32") -> None:
        self.info = info
        bf16 = uses_bf16(precision, torch.device("cpu"))
        self.network = QNetwork(info.spec, info.network, bf16).freeze()

    @classmethod
    def from_file(cls, path: Path, precision: str = "fp32") -> Self:
        policy = cls(read_info(path), precision)
        try:
            policy.load(path.read_bytes())
        except RuntimeError as error:
            raise UsageError(f"the weights in {path} do not fit the network it names") from error
        return policy

    def load(self, file: bytes) -> None:
        """Take the weights of a policy file for the same network."""
        self.network.load_state_dict(safetensors.torch.load(file))
        # safetensors reads metadata from paths only. It is in a JSON header, after its length.
        header = json.loads(file[8 : 8 + int.from_bytes(file[:8], "little")])
        self.info = PolicyInfo.model_validate_json(header["__metadata__"][METADATA_KEY])

    @torch.inference_mode()
    def q_values(self, observations: Array) -> Array:
        """Action values [batch, actions]."""
        spec = self.info.spec.observation
        if observations.shape[1:] != (spec.stack, *spec.shape):
            expected = ", ".join(map(str, (spec.stack, *spec.shape)))
            raise ValueError(f"observations must be [batch, {expected}], not {observations.shape}")
        slices = torch.from_numpy(observations).tensor_split(-(-len(observations) // _SLICE))
        return np.concatenate([self.network(part).numpy() for part in slices])

    def act(self, observations: Array) -> Array:
        """The greedy actions [batch]."""
        actions: Array = self.q_values(observations).argmax(1)
        return actions


def save_tensors(tensors: Mapping[str, torch.Tensor], metadata: dict[str, str]) -> bytes:
    """Safetensors bytes. Non-finite weights never leave the learner, so they are refused here."""
    arrays = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    for name, tensor in arrays.items():
        if not np.isfinite(tensor.numpy()).all():
            raise RunError(f"training diverged: {name} is not finite")
    return safetensors.torch.save(arrays, metadata)


def policy_file(weights: Mapping[str, torch.Tensor], info: PolicyInfo) -> bytes:
    return save_tensors(weights, {METADATA_KEY: info.model_dump_json()})
