"""Cuts a batch of games into chunks, and gives each transition its first priority."""

import numpy as np

from apex_actors.games import Outcome
from apex_core.arrays import Array
from apex_core.config import ReturnsConfig
from apex_core.errors import RunError
from apex_core.experience import chunks
from apex_core.experience.chunks import Chunks, ChunkSpec
from apex_core.experience.priorities import PriorityRule
from apex_core.experience.returns import fold, typical_reward
from apex_core.weights.store import Version


class ChunkCutter:
    """Holds each game's steps until their n-step windows are complete.

    A game's row has `count` steps, their `count + stack` frames, and the values of the states
    that the steps were taken in. Transition t needs the value of state t + n, which comes with
    step t + n. So k transitions can be cut at k + n steps, and all of them when the game ends.
    """

    def __init__(
        self,
        spec: ChunkSpec,
        chunk_steps: int,
        returns: ReturnsConfig,
        priority_rule: PriorityRule,
        first_frames: Array,
    ) -> None:
        self.reward_unit: float | None = 1.0  # Of the values. Without one, a chunk has its own.
        self._spec = spec
        self._chunk_steps = chunk_steps
        self._returns = returns
        self._priority_rule = priority_rule
        self._stack, self._n = spec.observation.stack, spec.n_step

        games, *shape = first_frames.shape
        length = chunk_steps + self._n
        self._frames = np.zeros((games, length + self._stack, *shape), spec.observation.dtype)
        self._steps = np.zeros((games, length), spec.step_dtype)
        self._action_values = np.zeros((games, length), np.float32)
        self._state_values = np.zeros((games, length + 1), np.float32)
        self._counts = np.zeros(games, np.int64)
        self._rows = np.arange(games)
        # First chunks differ in length, or all games would deliver theirs in the same burst.
        self._due = chunk_steps - self._rows * chunk_steps // games
        self._frames[:, self._stack - 1] = first_frames

    def add(
        self,
        q_values: Array,
        actions: Array,
        outcome: Outcome,
        last_values: Array,
        version: Version,
    ) -> list[Chunks]:
        """Record a step of each game. `last_values` are of the states that games ended in."""
        at = self._rows, self._counts
        self._steps["action"][at] = actions
        self._steps["reward"][at] = outcome.rewards
        self._steps["flags"][at] = outcome.flags
        self._action_values[at] = q_values[self._rows, actions]
        self._state_values[at] = q_values.max(1)
        self._frames[self._rows, self._counts + self._stack] = outcome.frames
        self._counts += 1

        cut = []
        for row, value, frame in zip(outcome.ended, last_values, outcome.first_frames, strict=True):
            cut.append(self._pack_all(row, value, version))
            self._frames[row, : self._stack - 1] = 0
            self._frames[row, self._stack - 1] = frame
        for row in np.flatnonzero(self._counts == self._due + self._n).tolist():
            due = self._due[row]
            cut.append(self._pack(row, due, due + self._n - 1, version))
            self._drop(row, due)
        return cut

    def flush(self, values: Array, version: Version) -> list[Chunks]:
        """End every game here, as if by a time limit. `values` are of the states they are in."""
        rows = np.flatnonzero(self._counts).tolist()
        return [self._pack_all(row, values[row], version) for row in rows]

    def _pack_all(self, row: int, last_value: float, version: Version) -> Chunks:
        steps, self._counts[row] = self._counts[row], 0
        self._state_values[row, steps] = last_value
        return self._pack(row, steps, steps, version)

    def _pack(self, row: int, transitions: int, step_count: int, version: Version) -> Chunks:
        steps = self._steps[row, :step_count]
        padded = np.zeros(transitions + self._n, steps.dtype)
        padded[:step_count] = steps
        starts = np.arange(transitions)
        returns, discounts = fold(padded[starts[:, None] + np.arange(self._n)], self._returns)
        next_values = self._state_values[row, np.minimum(starts + self._n, step_count)]
        unit = self.reward_unit or typical_reward(steps["reward"], self._returns)[0]
        errors = returns / unit + discounts * next_values - self._action_values[row, :transitions]
        if not (np.isfinite(errors).all() and np.isfinite(steps["reward"]).all()):
            raise RunError("a reward or an action value is not finite")
        frames = self._frames[row, : step_count + self._stack]
        return chunks.pack(self._spec, frames, steps, self._priority_rule(errors), version)

    def _drop(self, row: int, transitions: int) -> None:
        for column in (self._steps, self._action_values, self._state_values):
            column[row, : self._n] = column[row, transitions : transitions + self._n]
        frames = self._n + self._stack
        self._frames[row, :frames] = self._frames[row, transitions : transitions + frames]
        self._counts[row] = self._n
        self._due[row] = self._chunk_steps
