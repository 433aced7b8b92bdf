"""How many of a sweep's runs fit at once."""

import contextlib
import functools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from apex_actors.catalog import make_games
from apex_core.config import Config, EnvConfig
from apex_core.errors import UsageError
from apex_core.experience.spec import GameSpec
from apex_core.system.cpus import usable_cpus
from apex_core.system.memory import available_bytes
from apex_dqn.preflight import resources


class Share(NamedTuple):
    cpus: int
    memory: float
    gpu: str | None = None


@dataclass
class Capacity:
    """What is free. A run that is too large for all of it is still tried, alone."""

    cpus: int
    memory: float
    gpus: list[str]
    most_runs: float = math.inf  # If the user has said how many, CPUs and GPUs do not limit them.

    def __post_init__(self) -> None:
        self._all_cpus, self._all_memory, self._all_gpus = self.cpus, self.memory, list(self.gpus)
        self._shares: list[Share] = []

    def take(self, config: Config, waiting: int) -> Share | None:
        """A share for one of `waiting` runs, or None if it must wait."""
        settings, is_told = config.placement, self.most_runs < math.inf
        fewest = settings.cpus or (settings.learner_threads or 1) + (
            0 if settings.inline else settings.actors or 1
        )
        gpus = self._all_gpus if settings.device != "cpu" else []
        at_once = min(
            waiting + len(self._shares),
            self.most_runs if is_told else len(gpus) or math.inf,
            max(1, self._all_memory // _memory(config, 1)),
        )
        is_fixed = settings.cpus or (settings.actors and settings.learner_threads)
        cpus = fewest if is_fixed else max(fewest, int(self._all_cpus // at_once))
        users = [share.gpu for share in self._shares]
        gpu = min(gpus, key=users.count, default=None)
        share = Share(cpus, _memory(config, settings.actors or min(cpus, config.env.games)), gpu)
        if is_told:
            fits = len(self._shares) < self.most_runs
        else:
            fits = cpus <= self.cpus and share.memory <= self.memory and not (gpu and gpu in users)
        if self._shares and not fits:
            return None
        self._shares.append(share)
        self.cpus, self.memory = self.cpus - share.cpus, self.memory - share.memory
        return share

    def give_back(self, share: Share) -> None:
        self._shares.remove(share)
        self.cpus, self.memory = self.cpus + share.cpus, self.memory + share.memory


def measure(configs: Sequence[Config], most_runs: float) -> Capacity:
    addresses = {config.placement.ray for config in configs}
    if len(addresses) > 1:
        raise UsageError("a sweep's runs must all have the same placement.ray")
    if any(config.placement.replay for config in configs):
        most_runs = 1  # A replay server serves one run at a time.
    if address := addresses.pop():
        from apex_dqn.runtime.ray.start import free_resources

        free = free_resources(address)
        gpus = [str(index) for index in range(int(free.get("GPU", 0)))]
        return Capacity(int(free.get("CPU", 0)), free.get("memory", 0), gpus, most_runs)
    wants_gpu = any(config.placement.device != "cpu" for config in configs)
    return Capacity(usable_cpus(), available_bytes(), _local_gpus() if wants_gpu else [], most_runs)


def _local_gpus() -> list[str]:
    import torch

    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else list(map(str, range(count))))[:count]


def _memory(config: Config, actors: int) -> float:
    try:
        return resources.generous_bytes(config, _spec(config.env.model_dump_json()), actors)
    except UsageError:  # The run will say so itself, without stopping the others.
        return 1


@functools.cache
def _spec(env: str) -> GameSpec:
    with contextlib.closing(make_games(EnvConfig.model_validate_json(env), 1)) as games:
        return games.spec
