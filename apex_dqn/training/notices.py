"""Tells the user, once each, of limits that a run is meeting or heading for."""

import logging
from dataclasses import dataclass
from pathlib import Path

from apex_core.config import Config
from apex_core.experience.spec import GameSpec
from apex_core.system.memory import in_units
from apex_dqn.preflight import resources
from apex_dqn.run.records import Row

_log = logging.getLogger(__name__)


@dataclass
class Notices:
    config: Config
    spec: GameSpec
    checkpoints: Path

    _told_of_memory = False
    _checked_disk = False

    def check(self, row: Row) -> None:
        size, held = row["replay_size"], row["replay_bytes"]
        if row["replay_evicted_for_bytes"] and not self._told_of_memory:
            self._told_of_memory = True
            _log.warning(
                f"Replay has reached its memory budget: {in_units(held)} holds {size:,} "
                f"transitions, not the {self.config.replay.capacity:,} of replay.capacity. "
                "placement.replay_memory_gb raises it."
            )
        if size >= self.config.replay.learning_starts_steps and not self._checked_disk:
            self._checked_disk = True
            arguments = self.config, self.spec, self.checkpoints, held / size
            if shortage := resources.disk_shortage(*arguments):
                _log.warning(f"With a full replay, {shortage}.")
