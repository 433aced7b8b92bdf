"""A Q-network ready to play, and its file."""

import copy
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from apex_core.arrays import Array
from apex_core.errors import RunError, UsageError
from apex_core.experience import frames
from apex_core.experience.memory import Memory
from apex_core.nn.devices import uses_bf16
from apex_core.nn.graphs import Graphed
from apex_core.nn.networks import QNetwork
from apex_core.weights.policy_file import METADATA_KEY, PolicyInfo, info_of, read_info

_SLICE = 64  # Larger batches push the activations out of a core's cache.
_SMALLEST_HALVED = 2**14


class Policy:
    """Runs on the CPU. Observations are arrays [batch, stack, *shape], oldest frame first.

    Those of a Dict or Tuple may be a dict or tuple of such arrays, or flattened as Gymnasium
    does it. `masks` [batch, actions] are true for the actions that are legal.

    A recurrent policy also needs a `memory`, from `new_memory`, which each call moves on by a step.
    """

    def __init__(self, info: PolicyInfo, precision: str = "fp32") -> None:
        self.info = info
        bf16 = uses_bf16(precision, torch.device("cpu"))
        self.network = QNetwork(info.spec, info.network, bf16).freeze()
        self.network.warm_up()
        self._step: Callable[..., tuple[torch.Tensor, ...]] = self.network.step

    @classmethod
    def from_file(cls, path: Path, precision: str = "fp32", allow_import: bool = False) -> Self:
        """The file may be a stranger's."""
        info = read_info(path)
        if info.network.torso and not allow_import:
            raise untrusted(path, info.network.torso)
        try:
            # Without memory at first: a small file could name a network that would take it all.
            with torch.device("meta"):
                needed = in_half_precision(QNetwork(info.spec, info.network).state_dict()).values()
            if sum(tensor.nbytes for tensor in needed) > path.stat().st_size:
                raise RuntimeError("the file is too small")
            policy = cls(info, precision)
            policy.load(path.read_bytes())
        except (RuntimeError, TypeError, OverflowError, KeyError) as error:
            raise UsageError(f"the weights in {path} do not fit the network it names") from error
        for name, tensor in policy.network.state_dict().items():
            if not tensor.isfinite().all():
                raise UsageError(f"{path} is damaged: its {name} is not finite")
        return policy

    def graphed(self) -> Self:
        """The same network, faster, for one thread whose batches seldom change in size."""
        twin = copy.copy(self)
        if not self.network.has_own_torso:
            twin._step = Graphed(self.network.step)
        return twin

    def load(self, file: bytes) -> None:
        """Take the weights of a policy file for the same network."""
        self.network.load_state_dict(safetensors.torch.load(file))
        self.info = info_of(file)

    @property
    def reward_unit(self) -> float | None:
        """What a value of 1 in `learned_values` stands for. None until a reward has been seen."""
        if (unit := self.network.reward_unit) is None:
            return 1.0
        return float(unit.size) if unit.rewards else None

    def new_memory(self, games: int = 1) -> Memory:
        return Memory.blank(games, self.info.network.memory_size)

    @torch.inference_mode()
    def learned_values(
        self, observations: Array, masks: Array | None = None, memory: Memory | None = None
    ) -> Array:
        """`q_values`, as multiples of `reward_unit`."""
        spec = self.info.spec.observation
        if observations.shape[1:] != (spec.stack, *spec.shape):
            expected = ", ".join(map(str, (spec.stack, *spec.shape)))
            raise ValueError(f"observations must be [batch, {expected}], not {observations.shape}")
        shape = len(observations), self.info.network.memory_size
        rows = memory.rows if memory else np.zeros((len(observations), 0), np.float32)
        if rows.shape != shape:
            raise ValueError(f"this policy needs memory=policy.new_memory({len(observations)})")
        values = np.empty((len(observations), self.info.spec.actions), np.float32)
        size = math.ceil(len(values) / math.ceil(len(values) / _SLICE)) if len(values) else 1
        for part in (slice(start, start + size) for start in range(0, len(values), size)):
            outputs = self._step(*map(torch.from_numpy, (observations[part], rows[part])))
            values[part], rows[part] = (output.numpy() for output in outputs)
        return values if masks is None else np.where(masks, values, -np.inf)

    def q_values(
        self, observations: Any, masks: Array | None = None, memory: Memory | None = None
    ) -> Array:
        """Action values [batch, actions], in the game's own units. Illegal actions get −∞."""
        spec = self.info.spec.observation
        if spec.parts and isinstance(observations, Mapping | tuple):
            arrays = [frames.encode(p, frames.pick(observations, p)[:, 0]) for p in spec.parts]
            observations = frames.join(spec, arrays)
        return self.learned_values(observations, masks, memory) * (self.reward_unit or 1)

    def act(
        self, observations: Any, masks: Array | None = None, memory: Memory | None = None
    ) -> Array:
        """The greedy actions [batch, ...], as the environment's `step` takes them."""
        numbers: Array = self.q_values(observations, masks, memory).argmax(1)
        if memory:
            memory.note_actions(numbers)
        space = self.info.spec.action_space
        return space.decode(numbers) if space else numbers


def untrusted(path: Path, name: str) -> UsageError:
    return UsageError(f"{path} would import {name!r}; pass --allow-import if you trust it")


def in_half_precision(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """For broadcast. Small tensors stay whole: they cost little, and the head is among them."""
    return {
        name: tensor.half()
        if tensor.dtype == torch.float32 and tensor.numel() >= _SMALLEST_HALVED
        else tensor
        for name, tensor in weights.items()
    }


def save_tensors(tensors: Mapping[str, torch.Tensor], metadata: dict[str, str]) -> bytes:
    """Safetensors bytes. Non-finite weights never leave the learner, so they are refused here."""
    # In NumPy: on a background thread torch would start a second OpenMP team, and with more
    # threads than cores, those of the learner's team would sleep between all its operations.
    arrays = {name: np.asarray(t.numpy(force=True), order="C") for name, t in tensors.items()}
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise RunError(f"training diverged: {name} is not finite")
    return safetensors.numpy.save(arrays, metadata)


def policy_file(weights: Mapping[str, torch.Tensor], info: PolicyInfo) -> bytes:
    return save_tensors(weights, {METADATA_KEY: info.model_dump_json()})
