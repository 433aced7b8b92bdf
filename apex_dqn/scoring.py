"""`evaluate` and `load_policy`. They need a policy file and nothing else of its run."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from apex_actors import catalog
from apex_core.errors import UsageError
from apex_core.nn.policy import Policy, untrusted
from apex_core.policy_file import POLICY_FILE
from apex_dqn import intervals
from apex_dqn.atari57 import human_normalized
from apex_dqn.playing import Series, play

MAX_SIMULATIONS = 10_000


@dataclass(frozen=True)
class Scores:
    game: str
    mean: float
    interval: list[float] | None  # 95%, for the mean; by the bootstrap, from two games up.
    scores: list[float]
    human_normalized: float | None  # In percent, for the 57 standard games.
    protocol: str
    epsilon: float
    frames: int  # That the policy was trained for.
    search: int


def load_policy(path: str | Path, allow_import: bool = False) -> Policy:
    """A policy file, or a run folder's newest. `allow_import` trusts it to name a torso."""
    path = Path(path).expanduser()
    return Policy.from_file(path / POLICY_FILE if path.is_dir() else path, "fp32", allow_import)


def evaluate(
    path: str | Path,
    episodes: int = 30,
    seed: int = 0,
    protocol: str | None = None,
    allow_import: bool = False,
    search: int = 0,
) -> Scores:
    """Play whole games with a saved policy: under its training protocol, unless one is given.

    `search` is the number of simulations of a tree search before each move.
    """
    if episodes < 1 or seed < 0:
        raise UsageError("episodes must be at least 1, and the seed at least 0")
    if not 0 <= search <= MAX_SIMULATIONS:
        raise UsageError(f"--search takes 0 to {MAX_SIMULATIONS:,} simulations, not {search}")
    policy = load_player(path, protocol, allow_import)
    if search and policy.info.env.protocol == "gymnasium":
        raise UsageError(
            f"--search needs an Atari emulator, and {path} plays {policy.info.env.game}"
        )
    return score_policy(policy, Series(episodes=episodes, seed=seed, simulations=search))


def load_player(path: str | Path, protocol: str | None, allow_import: bool) -> Policy:
    """A policy whose game is about to be started, which takes more trust and more checks."""
    policy = load_policy(path, allow_import)
    env = policy.info.env
    if ":" in env.game and not allow_import:
        raise untrusted(Path(path), env.game)
    if env.args and not allow_import:  # They could name any file, or any size.
        raise UsageError(f"{path} would give its game arguments; pass --allow-import to trust it")
    game, implied = catalog.resolve(env.game)
    if (
        game != env.game
        or (implied == "gymnasium") != (env.protocol == "gymnasium")
        or catalog.make_games(env, 1).spec != policy.info.spec
    ):
        raise UsageError(f"{path} does not fit the game that it names, {env.game!r}")
    if protocol not in (None, env.protocol):
        if {protocol, env.protocol} != {"sticky", "noop"}:
            raise UsageError(f"{env.game} cannot be played under the protocol {protocol!r}")
        env = env.model_copy(update={"protocol": protocol})
        policy.info = policy.info.model_copy(update={"env": env})
    return policy


def score_policy(
    policy: Policy, series: Series, check_stop: Callable[[], None] = lambda: None
) -> Scores:
    info, scores = policy.info, play(policy, series, check_stop)
    mean, env = statistics.fmean(scores), info.env
    normalized = human_normalized(env.game, mean)
    interval = intervals.of_mean(np.array(scores)).tolist() if len(scores) > 1 else None
    return Scores(
        env.game,
        mean,
        interval,
        scores,
        normalized,
        env.protocol,
        info.eval_epsilon,
        info.frames,
        series.simulations,
    )
