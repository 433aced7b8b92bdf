"""`evaluate` and `load_policy`. They need a policy file and nothing else of its run."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from apex_actors import catalog
from apex_core.errors import UsageError
from apex_core.nn.policy import Policy, untrusted
from apex_core.policy_file import POLICY_FILE
from apex_dqn.atari57 import human_normalized
from apex_dqn.playing import play


@dataclass(frozen=True)
class Scores:
    game: str
    mean: float
    scores: list[float]
    human_normalized: float | None  # In percent, for the 57 standard games.
    protocol: str
    epsilon: float
    frames: int  # That the policy was trained for.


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
) -> Scores:
    """Play whole games with a saved policy: under its training protocol, unless one is given."""
    if episodes < 1 or seed < 0:
        raise UsageError("episodes must be at least 1, and the seed at least 0")
    policy = load_policy(path, allow_import)
    env = policy.info.env
    if ":" in env.game and not allow_import:
        raise untrusted(Path(path), env.game)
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
    return score_policy(policy, episodes, seed)


def score_policy(
    policy: Policy, episodes: int, seed: int, check_stop: Callable[[], None] = lambda: None
) -> Scores:
    info, scores = policy.info, play(policy, episodes, seed, check_stop)
    mean, env = statistics.fmean(scores), info.env
    normalized = human_normalized(env.game, mean)
    return Scores(env.game, mean, scores, normalized, env.protocol, info.eval_epsilon, info.frames)
