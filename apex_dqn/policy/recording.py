"""`apex record`: writes the games that `apex eval` plays under the same seed to a data set."""

import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from apex_actors import datasets
from apex_actors.datasets import RecordedGame
from apex_actors.games import Games
from apex_core.errors import UsageError
from apex_core.nn.policy import Policy
from apex_core.system.files import writing
from apex_dqn.policy.playing import PROGRESS_PERIOD_S, playing_alone, start_match
from apex_dqn.policy.scoring import TRAINING_RULES, check_series, load_player


def record(
    path: str | Path,
    out: str | Path,
    episodes: int = 10,
    seed: int = 0,
    allow_import: bool = False,
    quiet: bool = False,
) -> list[float]:
    """Write a policy's play to the new folder `out`, as a Minari data set. Returns the scores.

    A long recording shows its progress on standard error, unless `quiet`.
    """
    check_series(episodes, seed)
    datasets.check_installed()
    if (out := Path(out).expanduser().absolute()).exists() and not _is_empty(out):
        raise UsageError(f"{out} exists already; choose another --out")
    policy, _ = load_player(path, TRAINING_RULES, allow_import)
    scores: list[float] = []

    def played(game: Games) -> Iterator[RecordedGame]:
        graphed, due = policy.graphed(), time.monotonic() + PROGRESS_PERIOD_S
        for index in range(episodes):
            yield (recorded := _play(graphed, game, seed, index))
            scores.append(float(recorded.rewards.sum()))
            if not quiet and time.monotonic() >= due:
                due = time.monotonic() + PROGRESS_PERIOD_S
                print(f"Recording: {len(scores)} of {episodes} games", file=sys.stderr)

    with playing_alone(policy, seed) as game, writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        # Elsewhere until it is whole, so that an interruption leaves nothing to be mistaken for it.
        with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as partial:
            (folder := Path(partial, out.name)).mkdir()
            datasets.write(folder, _minari_id(out.name), game, played(game))
            folder.replace(out)
    return scores


def _play(policy: Policy, game: Games, seed: int, index: int) -> RecordedGame:
    game.tape = tape = list[Any]()
    match, actions, all_masks = start_match(policy, game, seed, index), [], []
    while True:
        observations, masks = match.stacks.observe()
        all_masks.append(None if masks is None else masks[0])
        if match.episode:
            break
        actions.append(match.step(policy.q_values(observations, masks, match.memory), masks))
    _, rewards, flags = map(np.array, zip(*match.steps, strict=True))
    # The tape ends with the first observation of another game.
    moves = game.actions.decode(np.array(actions))
    return RecordedGame(tape[:-1], all_masks, moves, rewards, flags)


def _is_empty(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _minari_id(name: str) -> str:
    plain = re.sub(r"[^-\w]", "_", name)
    return plain if re.search(r"-v\d+$", plain) else f"{plain}-v0"
