"""Plays an evaluation's games on every core. The scores do not depend on how many there are."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium
from pydantic import BaseModel

from apex_actors.atari import AtariGames
from apex_actors.episodes import EvaluationProgress
from apex_actors.evaluation import Match, evaluation_games
from apex_actors.games import Camera, Games
from apex_actors.search import Search
from apex_core import seeds
from apex_core.arrays import Array
from apex_core.errors import RunError
from apex_core.nn.policy import Policy, policy_file
from apex_core.nn.threads import torch_threads
from apex_core.system.cpus import usable_cpus
from apex_core.system.files import write_whole
from apex_core.system.signals import stop_on_signals
from apex_core.user.plugins import is_local
from apex_core.weights.policy_file import PolicyInfo

_PROGRESS_PERIOD_S = 5
_CLOSING_S = 10


class Series(BaseModel):
    episodes: int
    seed: int
    simulations: int = 0  # Of a search before each move.
    most_cpus: int | None = None


@contextlib.contextmanager
def playing_alone(policy: Policy, seed: int, camera: Camera | None = None) -> Iterator[Games]:
    """One game, on one thread, for `start_match`."""
    with (
        torch_threads(1),
        seeds.seeded_globals(seed),
        evaluation_games(policy.info, 1, camera) as (game,),
    ):
        yield game


def start_match(policy: Policy, game: Games, seed: int, index: int) -> Match:
    seeds.seed_globals(seed, seeds.Stream.TEST, index)
    return Match(game, policy.info.eval_epsilon, seeds.generator(seed, seeds.Stream.TEST, index))


def play(
    policy: Policy, series: Series, say: Callable[[str], None], check_stop: Callable[[], None]
) -> list[float]:
    """Each process claims the next game that is free, so none idles while another has a queue."""
    players = min(series.episodes, usable_cpus(), series.most_cpus or series.episodes)
    helper_count = players - 1 if _is_portable(policy.info) else 0
    due, frames = time.monotonic() + _PROGRESS_PERIOD_S, 0

    def attend(new_frames: int) -> None:
        nonlocal due, frames
        check_stop()
        frames += new_frames
        if time.monotonic() >= due:
            due, finished = time.monotonic() + _PROGRESS_PERIOD_S, len([*folder.glob("*.score")])
            say(f"Evaluating: {EvaluationProgress(finished, series.episodes, frames)}")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with _helpers(policy, series, folder, helper_count) as helpers:
            _play_free_games(policy, series, folder, attend)
            files = [folder / f"{index}.score" for index in range(series.episodes)]
            while not all(file.exists() for file in files):
                attend(0)
                if code := next(filter(None, (helper.poll() for helper in helpers)), None):
                    raise RunError(f"a process that was playing games exited with {code}")
                time.sleep(0.02)
            return [float(file.read_text()) for file in files]


def _is_portable(info: PolicyInfo) -> bool:
    """What the caller defined or registered is known to this process alone."""
    env = info.env
    if is_local(env.game) or is_local(info.network.torso or ""):
        return False
    if env.is_atari or ":" in env.game:
        return True
    return str(gymnasium.spec(env.game).entry_point).startswith("gymnasium.")


def _play_free_games(
    policy: Policy, series: Series, folder: Path, attend: Callable[[int], None]
) -> None:
    """`attend` is called at every step, with its frames."""
    search = Search(policy, series.simulations) if series.simulations else None

    def q_values(observations: Array, masks: Array | None) -> Array:
        if search and isinstance(game, AtariGames):
            return search.q_values(game.state(0), observations)
        return policy.q_values(observations, masks)

    with playing_alone(policy, series.seed) as game:
        for index in range(series.episodes):
            try:
                (folder / f"{index}.claim").touch(exist_ok=False)
            except FileExistsError:
                continue
            # One game at a time: a Q-value's last bits depend on the size of its batch.
            match = start_match(policy, game, series.seed, index)
            while match.episode is None:
                attend(game.spec.frames_per_step)
                observations, masks = match.stacks.observe()
                match.step(q_values(observations, masks), masks)
            write_whole(folder / f"{index}.score", repr(match.episode.score).encode(), False)


@contextlib.contextmanager
def _helpers(
    policy: Policy, series: Series, folder: Path, count: int
) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Not through multiprocessing, which would run the caller's script again in each."""
    if count:
        (folder / "policy").write_bytes(policy_file(policy.network.state_dict(), policy.info))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-Pm", __name__, str(folder), str(os.getpid())]
    command.append(series.model_dump_json())
    with contextlib.ExitStack() as stack:
        helpers = []
        for _ in range(count):
            helper = subprocess.Popen(command, env=environment, start_new_session=True)
            helpers.append(stack.enter_context(helper))
            stack.callback(_end, helper)
        yield helpers


def _end(helper: subprocess.Popen[bytes]) -> None:
    """It closes its game first, if it can."""
    helper.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        helper.wait(_CLOSING_S)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(helper.pid, signal.SIGKILL)


def _help(folder: Path, parent: int, series: Series) -> None:
    policy = Policy.from_file(folder / "policy", allow_import=True)  # The parent has trusted it.

    def leave_if_not_needed(_: int) -> None:
        if stop.state or os.getppid() != parent:
            sys.exit(1)

    with stop_on_signals() as stop:
        _play_free_games(policy, series, folder, leave_if_not_needed)


if __name__ == "__main__":
    _help(Path(sys.argv[1]), int(sys.argv[2]), Series.model_validate_json(sys.argv[3]))
