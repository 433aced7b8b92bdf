"""Tells the user, once each, of limits that a run is meeting or heading for."""

import logging
from dataclasses import dataclass
from pathlib import Path

from apex_core.config import Config
from apex_core.experience.spec import GameSpec
from apex_core.replay.writer import INSERT_TRANSITIONS
from apex_core.system.memory import in_units
from apex_dqn.preflight import resources
from apex_dqn.run.records import Row

_STANDSTILL_S = 20

_log = logging.getLogger(__name__)


@dataclass
class Notices:
    config: Config
    spec: GameSpec
    checkpoints: Path

    _told_of_memory = False
    _checked_disk = False
    _first_inserted: int | None = None
    _inserted, _inserted_at_s, _told_of_standstill = -1, 0.0, False
    _unsent_steps: int | None = None

    def check(self, row: Row, inserted: int, hindrance: str | None) -> None:
        """`inserted` is the shards' count, and `hindrance` what the actors say holds them up."""
        self._check_room(row)
        self._check_inserts(row, inserted, hindrance)
        if self._unsent_steps is not None and (lost := row["unsent_steps"] - self._unsent_steps):
            _log.warning(f"{lost:,} steps were played and could not be sent to any shard.")
        self._unsent_steps = row["unsent_steps"]

    def _check_inserts(self, row: Row, inserted: int, hindrance: str | None) -> None:
        if self._first_inserted is None:
            self._first_inserted = inserted
        if inserted != self._inserted or not (row["actors"] and row["shards_serving"]):
            self._inserted, self._inserted_at_s = inserted, row["wall_s"]
            self._told_of_standstill = False
        # Without a hindrance, a later standstill is only the limiter waiting for the learner.
        if not hindrance and inserted == self._first_inserted:
            steps = self.config.actor.chunk_steps
            hindrance = (
                f"are slow: each sends once it has {INSERT_TRANSITIONS} steps in chunks, which a "
                f"game makes at its end or after actor.chunk_steps ({steps})"
            )
        waited_s = row["wall_s"] - self._inserted_at_s
        if hindrance and waited_s > _STANDSTILL_S and not self._told_of_standstill:
            self._told_of_standstill = True
            _log.warning(f"Nothing has reached replay for {waited_s:.0f} s. Actors {hindrance}.")

    def _check_room(self, row: Row) -> None:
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
