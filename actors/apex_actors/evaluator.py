"""Evaluates the newest weights, again and again, during a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from apex_actors.episodes import Episode
from apex_actors.evaluation import Evaluation
from apex_actors.games import Games
from apex_core.nn.policy import Policy
from apex_core.weights import NO_VERSION, Weights, WeightStore


class Evaluated(NamedTuple):
    episodes: list[Episode]
    frames: int  # Of training, when these weights were published.
    policy: bytes


@dataclass
class Evaluator:
    games: Sequence[Games]
    policy: Policy
    weight_store: WeightStore
    random: np.random.Generator

    steps: int = 0
    results: list[Evaluated] = field(default_factory=list)  # Finished, and not yet collected.

    def __post_init__(self) -> None:
        self._weights = Weights(NO_VERSION, b"")
        self._evaluation: Evaluation | None = None

    def step(self) -> bool:
        """Returns False if it must wait for weights that it has not evaluated."""
        if self._evaluation is None:
            weights = self.weight_store.fetch_newer(self._weights.version)
            if weights is None or weights.version.update == 0:
                return False
            self._weights = weights
            self.policy.load(weights.policy)
            epsilon = self.policy.info.eval_epsilon
            self._evaluation = Evaluation(self.policy, self.games, epsilon, self.random)

        played = self._evaluation.step()
        self.steps += played
        if not played:
            episodes, self._evaluation = self._evaluation.episodes, None
            self.results.append(Evaluated(episodes, self.policy.info.frames, self._weights.policy))
        return True
