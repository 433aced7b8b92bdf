"""Plays an evaluation's games on every core. The scores do not depend on how many there are."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from apex_actors.evaluation import Evaluation, evaluation_games
from apex_core import seeds
from apex_core.errors import RunError
from apex_core.nn.policy import Policy, policy_file
from apex_dqn.placement import usable_cpus
from apex_dqn.threads import torch_threads

# Always the same games together, since a Q-value's last bits depend on the size of its batch.
_GROUP_GAMES = 5


def play(policy: Policy, episodes: int, seed: int, check_stop: Callable[[], None]) -> list[float]:
    groups = -(-episodes // _GROUP_GAMES)
    # A Gymnasium environment may be known to this process alone.
    players = 1 if policy.info.env.protocol == "gymnasium" else min(groups, usable_cpus())
    with _helpers(policy, episodes, seed, players) as helpers:
        shares = [_play_share(policy, episodes, seed, 0, players, check_stop)]
        for helper, file in helpers:
            while helper.poll() is None:
                check_stop()
                time.sleep(0.02)
            if helper.returncode:
                check_stop()
                raise RunError(f"a process that was playing games exited with {helper.returncode}")
            shares.append(json.loads(file.read_text()))
    return [score for group in range(groups) for score in shares[group % players][group // players]]


def _play_share(
    policy: Policy, episodes: int, seed: int, player: int, players: int, check: Callable[[], None]
) -> list[list[float]]:
    games, share = evaluation_games(policy.info.env, min(episodes, _GROUP_GAMES)), []
    with torch_threads(1):
        for first in range(0, episodes, _GROUP_GAMES)[player::players]:
            random = seeds.generator(seed, seeds.Stream.TEST, first)
            group = Evaluation(policy, games[: episodes - first], policy.info.eval_epsilon, random)
            while group.step():
                check()
            share.append([episode.score for episode in group.episodes])
    return share


@contextlib.contextmanager
def _helpers(
    policy: Policy, episodes: int, seed: int, players: int
) -> Iterator[list[tuple[subprocess.Popen[bytes], Path]]]:
    """Not through multiprocessing, which would run the caller's script again in each."""
    with contextlib.ExitStack() as stack:
        folder, helpers = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        (folder / "policy").write_bytes(policy_file(policy.network.state_dict(), policy.info))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        for player in range(1, players):
            arguments = map(str, (folder, os.getpid(), episodes, seed, player, players))
            command = [sys.executable, "-m", __name__, *arguments]
            helper = subprocess.Popen(command, env=environment, start_new_session=True)
            helpers.append((stack.enter_context(helper), folder / str(player)))
            stack.callback(helper.kill)
        yield helpers


def _help(folder: Path, parent: int, episodes: int, seed: int, player: int, players: int) -> None:
    def leave_if_orphaned() -> None:
        if os.getppid() != parent:
            sys.exit(1)

    policy = Policy.from_file(folder / "policy", allow_import=True)  # The parent has trusted it.
    share = _play_share(policy, episodes, seed, player, players, leave_if_orphaned)
    (folder / str(player)).write_text(json.dumps(share))


if __name__ == "__main__":
    _help(Path(sys.argv[1]), *map(int, sys.argv[2:]))
