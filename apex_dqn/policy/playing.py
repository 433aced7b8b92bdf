"""Plays an evaluation's games on every core. The scores do not depend on how many there are.

The caller starts playing at once, and workers join in when they have imported torch. Each takes
the next game that is free, so none idles while another has a queue.
"""

import contextlib
import itertools
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import gymnasium
import numpy as np
from pydantic import BaseModel

from apex_actors.atari import AtariGames
from apex_actors.episodes import EvaluationProgress
from apex_actors.evaluation import Match, evaluation_games
from apex_actors.games import Camera, Games
from apex_actors.search import Search
from apex_core import seeds
from apex_core.arrays import Array
from apex_core.errors import RunError, UsageError, describe, users_line
from apex_core.experience.memory import Memory
from apex_core.nn.policy import Policy, policy_file
from apex_core.nn.threads import torch_threads
from apex_core.system.cpus import usable_cpus
from apex_core.user.plugins import is_local
from apex_core.weights.policy_file import PolicyInfo
from apex_dqn.policy.workers import Workers

PROGRESS_PERIOD_S = 5


class Series(BaseModel):
    episodes: int
    seed: int
    simulations: int = 0  # Of a search before each move.
    most_cpus: int | None = None


@contextlib.contextmanager
def playing_alone(policy: Policy, seed: int, camera: Camera | None = None) -> Iterator[Games]:
    """A game for `start_match`. One thread and seeded global generators make its play repeat."""
    with (
        torch_threads(1),
        seeds.seeded_globals(seed),
        evaluation_games(policy.info, 1, camera) as (game,),
    ):
        yield game


def start_match(policy: Policy, game: Games, seed: int, index: int) -> Match:
    seeds.seed_globals(seed, seeds.Stream.TEST, index)
    random = seeds.generator(seed, seeds.Stream.TEST, index)
    return Match(game, policy.info.eval_epsilon, random, policy.info.network.memory_size)


class _Ledger:
    """Which games are taken, and their frames and scores, in a folder that all players share."""

    def __init__(self, folder: Path, episodes: int) -> None:
        self._folder, file = folder, folder / "games"
        if not file.exists():
            np.repeat([0, np.nan], episodes).tofile(file)
        self.frames, self.scores = np.asarray(np.memmap(file, float, "r+", shape=(2, episodes)))

    def take_free_games(self) -> Iterator[int]:
        for index in range(len(self.scores)):
            try:
                (self._folder / f"{index}.taken").touch(exist_ok=False)
            except FileExistsError:
                continue
            yield index

    @property
    def progress(self) -> EvaluationProgress:
        finished = np.count_nonzero(~np.isnan(self.scores))
        return EvaluationProgress(int(finished), len(self.scores), int(self.frames.sum()))


def play(
    policy: Policy, series: Series, say: Callable[[str], None], check_stop: Callable[[], None]
) -> list[float]:
    """The scores, in the games' order. `say` shows progress, and `check_stop` raises to stop."""
    players = min(series.episodes, usable_cpus(), series.most_cpus or series.episodes)
    due = time.monotonic() + PROGRESS_PERIOD_S
    with contextlib.ExitStack() as stack:
        # On NFS, a folder cannot be removed while the ledger's file is mapped.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        ledger = _Ledger(folder, series.episodes)
        workers = stack.enter_context(contextlib.closing(Workers(folder)))
        if players > 1 and _is_portable(policy.info):
            (folder / "policy").write_bytes(policy_file(policy.network.state_dict(), policy.info))
            registration = _registration(policy.info)
            workers.start(players - 1, _join_in, folder, series.model_dump_json(), registration)

        steps = stack.enter_context(contextlib.closing(_play_free_games(policy, series, ledger)))
        for _ in itertools.chain(steps, _wait_for_workers(workers, ledger)):
            check_stop()
            if time.monotonic() >= due:
                due = time.monotonic() + PROGRESS_PERIOD_S
                workers.check()
                say(f"Evaluating: {ledger.progress}")
        return [float(score) for score in ledger.scores]


def _is_portable(info: PolicyInfo) -> bool:
    """Whether a new process can make the game and the network from their names."""
    env = info.env
    if is_local(env.game) or is_local(info.network.torso or ""):
        return False
    if env.is_atari or ":" in env.game:
        return True
    return str(gymnasium.spec(env.game).entry_point).startswith("gymnasium.")


def _registration(info: PolicyInfo) -> str:
    return repr(gymnasium.registry.get(info.env.game))


def _join_in(folder: str, series_json: str, registration: str) -> Generator[None, None, None]:
    """What a worker does."""
    policy = Policy.from_file(Path(folder, "policy"), allow_import=True)  # The caller trusted it.
    series = Series.model_validate_json(series_json)
    # They differ if the caller registered its own variant of one of Gymnasium's tasks.
    if _registration(policy.info) == registration:
        yield from _play_free_games(policy, series, _Ledger(Path(folder), series.episodes))


def _play_free_games(
    policy: Policy, series: Series, ledger: _Ledger
) -> Generator[None, None, None]:
    """Yields before every step. Closing the generator closes the game."""
    search = Search(policy, series.simulations) if series.simulations else None
    graphed = policy.graphed()

    def q_values(observations: Array, masks: Array | None, memory: Memory) -> Array:
        if search and isinstance(game, AtariGames):
            return search.q_values(game.state(0), observations, memory)
        return graphed.q_values(observations, masks, memory)

    try:
        with playing_alone(policy, series.seed) as game:
            # One game at a time: a Q-value's last bits depend on the size of its batch.
            for index in ledger.take_free_games():
                match = start_match(policy, game, series.seed, index)
                while match.episode is None:
                    ledger.frames[index] += game.spec.frames_per_step
                    yield
                    observations, masks = match.stacks.observe()
                    match.step(q_values(observations, masks, match.memory), masks)
                ledger.scores[index] = match.episode.score
    except (RunError, UsageError):
        raise
    except Exception as error:
        if users_line(error):
            raise RunError(describe(error)) from error
        raise


def _wait_for_workers(workers: Workers, ledger: _Ledger) -> Iterator[None]:
    while True:
        have_ended = workers.have_ended()  # Read first: a worker writes its score and then ends.
        if not np.isnan(ledger.scores).any():
            return
        workers.check()
        if have_ended:
            raise RunError("a process that was playing games exited in the middle of one")
        yield
        time.sleep(0.02)
