"""Evaluates the newest weights, again and again, during a run."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from apex_actors.episodes import Episode, Evaluated, EvaluationProgress
from apex_actors.evaluation import Evaluation
from apex_actors.games import Games
from apex_core.nn.policy import Policy
from apex_core.weights.store import NO_VERSION, Weights, WeightStore

_ROUNDS_TO_CONFIRM = 3  # Of many short evaluations, one would soon reach a target by luck.


@dataclass
class Evaluator:
    games: Sequence[Games]
    policy: Policy
    weight_store: WeightStore
    random: np.random.Generator
    target_score: float = math.inf

    steps: int = 0
    results: list[Evaluated] = field(default_factory=list)  # Finished, and not yet collected.

    def __post_init__(self) -> None:
        self._weights = Weights(NO_VERSION, b"")
        self._round: Evaluation | None = None
        self._episodes: list[Episode] = []  # From earlier rounds with these weights.

    @property
    def confirming(self) -> bool:
        """Whether it is playing further games with weights that seem to reach the target."""
        return bool(self._episodes)

    @property
    def progress(self) -> EvaluationProgress | None:
        """Of the evaluation that is under way."""
        if self._round is None:
            return None
        frames = sum(match.frames for match in self._round.matches)
        return EvaluationProgress(len(self._round.episodes), len(self.games), frames)

    def step(self) -> bool:
        """Returns False if it must wait for weights that it has not evaluated."""
        if self._round is None:
            if not (self.confirming or self._take_newer_weights()):
                return False
            epsilon = self.policy.info.eval_epsilon
            self._round = Evaluation(self.policy, self.games, epsilon, self.random)
        if played := self._round.step():
            self.steps += played
            return True

        self._episodes += self._round.episodes
        matches, self._round = self._round.matches, None
        mean = statistics.fmean(episode.score for episode in self._episodes)
        if mean < self.target_score or len(self._episodes) == _ROUNDS_TO_CONFIRM * len(self.games):
            episodes, self._episodes = self._episodes, []
            pairs = np.concatenate(
                [match.values_and_returns(self.policy.info.returns) for match in matches]
            )
            frames, policy = self.policy.info.frames, self._weights.policy
            self.results.append(Evaluated(episodes, frames, policy, *pairs.mean(0).tolist()))
        return True

    def _take_newer_weights(self) -> bool:
        weights = self.weight_store.fetch_newer(self._weights.version)
        if weights is None or weights.version.update == 0:
            return False
        self._weights = weights
        self.policy.load(weights.policy)
        return True
