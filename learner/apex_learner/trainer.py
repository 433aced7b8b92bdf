"""The gradient step, and all the state that it changes."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping

import safetensors.torch
import torch
from torch import Tensor, nn

from apex_core.config import LearnerConfig
from apex_core.nn import noise
from apex_core.nn.batch import Batch
from apex_core.nn.losses import Loss
from apex_core.nn.networks import QNetwork
from apex_core.nn.policy import save_tensors
from apex_learner.optimizers import learning_rate, make_optimizer, parameter_groups

Download = Callable[[], dict[str, Tensor]]


class Trainer:
    """Runs eagerly, on the network's device. `CudaTrainer` is the fast path for a GPU."""

    def __init__(self, network: QNetwork, loss: Loss, config: LearnerConfig, seed: int = 0) -> None:
        self.online = network
        self.target = copy.deepcopy(network).freeze() if config.target_period_updates else network
        self.policy = copy.deepcopy(network) if config.average_updates else network
        self.updates = 0
        # A CUDA graph draws from the device's own generator.
        self._seed, self._noise = seed, torch.Generator()
        for each in (self.online, self.target):
            noise.turn_on(each, self._noise if next(network.parameters()).is_cpu else None)
        self._loss = loss
        self._config = config
        # A loss that is a module may have weights and buffers of its own, which are kept too.
        self._loss_module = loss if isinstance(loss, nn.Module) else nn.Module()
        self._loss_module.to(next(network.parameters()).device)
        self._parameters: list[Tensor] = list(network.parameters())
        groups = parameter_groups(network, self._loss_module, config)
        self._optimizer = make_optimizer(config, groups)

    def update(self, batch: Batch) -> Tensor:
        """Learn from one batch. Returns a `LossOutput`'s three fields as rows [3, batch]."""
        if self.updates == 0:
            self.online.calibrate(batch.observations)
            for network in (self.target, self.policy):
                network.load_state_dict(self.online.state_dict())
        for group in self._optimizer.param_groups:
            group["lr"].fill_(group["rate"] * learning_rate(self._config, self.updates))
        if schedule := getattr(self._loss, "schedule", None):
            schedule(self.updates)
        self._noise.manual_seed(self._seed + self.updates)  # So that a resume needs no more state.
        output = self._descend(batch)
        self.updates += 1
        if (period := self._config.target_period_updates) and self.updates % period == 0:
            self.target.load_state_dict(self.online.state_dict())
        return output

    def _descend(self, batch: Batch) -> Tensor:
        output = self._loss(self.online, self.target, batch)
        self._optimizer.zero_grad()
        (batch.weights * output.losses).mean().backward()
        if self._config.max_gradient_norm is not None:
            torch.nn.utils.clip_grad_norm_(self._parameters, self._config.max_gradient_norm)
        self._optimizer.step()
        if horizon := self._config.average_updates:
            with torch.no_grad():
                torch._foreach_lerp_(list(self.policy.parameters()), self._parameters, 1 / horizon)
        return torch.stack(output).detach()

    def upload(self, batches: Batch) -> Iterator[Batch]:
        """Each batch of a fetch, on the device."""
        return map(Batch._make, zip(*batches, strict=True))

    def download(self, tensors: Mapping[str, Tensor]) -> Download:
        """Start copying to the CPU. The result waits for the copies, on any thread."""
        copies = {name: tensor.detach().clone() for name, tensor in tensors.items()}
        return lambda: copies

    def save(self) -> bytes:
        tensors = {name: tensor.float() for name, tensor in self._state().items()}
        tensors["updates"] = torch.tensor(self.updates)
        return save_tensors(tensors, {"apex_dqn": json.dumps({"format": 1})})

    @torch.no_grad()
    def load(self, file: bytes) -> None:
        saved = safetensors.torch.load(file)
        for name, tensor in self._state().items():
            tensor.copy_(saved[name])
        self.updates = int(saved["updates"])

    def _state(self) -> dict[str, Tensor]:
        state = self.online.state_dict(prefix="online.") | self.target.state_dict(prefix="target.")
        if self.policy is not self.online:
            state |= self.policy.state_dict(prefix="policy.")
        state |= self._loss_module.state_dict(prefix="loss.")
        named = (*self.online.named_parameters(), *self._loss_module.named_parameters("loss"))
        for name, parameter in named:
            for key, tensor in self._optimizer.state.get(parameter, {}).items():
                state[f"optimizer.{name}.{key}"] = tensor
        return state
