"""Scores a policy on whole games."""

from collections.abc import Sequence

import numpy as np

from apex_actors.catalog import make_games
from apex_actors.episodes import Episode, Scoreboard
from apex_actors.exploration import epsilon_greedy
from apex_actors.games import Games
from apex_actors.stacks import FrameStacks
from apex_core.arrays import Array
from apex_core.config import EnvConfig
from apex_core.nn.policy import Policy

MAX_EPISODE_FRAMES = 108_000  # Thirty minutes of play.


def evaluation_games(config: EnvConfig, count: int) -> list[Games]:
    """One emulator each, so that a finished game costs nothing while a long one plays on."""
    config = config.model_copy(update={"max_episode_frames": MAX_EPISODE_FRAMES})
    return [make_games(config, 1) for _ in range(count)]


class _Match:
    """One game, from its seed to its end."""

    def __init__(self, game: Games, epsilon: float, random: np.random.Generator) -> None:
        self._game = game
        self._epsilons = np.array([epsilon])
        self._random = random
        self._scoreboard = Scoreboard(1)
        first_frames = game.reset(random.integers(2**31, size=1))
        self.stacks = FrameStacks(game.spec.observation, first_frames)
        self.episodes: list[Episode] = []

    def step(self, q_values: Array) -> None:
        outcome = self._game.step(epsilon_greedy(q_values, self._epsilons, self._random))
        self.stacks.push(outcome.frames)
        self.episodes = self._scoreboard.add(outcome, self._epsilons)


class Evaluation:
    """Plays each game once. Taking the first games to finish instead would favour short ones."""

    def __init__(
        self, policy: Policy, games: Sequence[Games], epsilon: float, random: np.random.Generator
    ) -> None:
        self._policy = policy
        streams = random.spawn(len(games))
        self._matches = [_Match(g, epsilon, s) for g, s in zip(games, streams, strict=True)]

    def step(self) -> int:
        """Play a step of every unfinished game. Returns how many there were."""
        live = [match for match in self._matches if not match.episodes]
        if live:
            observations = np.concatenate([match.stacks.observations for match in live])
            for match, q_values in zip(live, self._policy.q_values(observations), strict=True):
                match.step(q_values[None])
        return len(live)

    @property
    def episodes(self) -> list[Episode]:
        return [episode for match in self._matches for episode in match.episodes]
