"""What a run does besides training, on games that nothing was tuned on."""

import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import apex_dqn
from apex_actors.catalog import make_games
from apex_actors.exploration import epsilon_greedy
from apex_actors.stacks import FrameStacks
from apex_core.nn.policy import Policy, in_half_precision
from apex_dqn.run.checkpoints import Checkpoints
from apex_dqn.runtime.messages import LearnerStart
from benchmarks.figures import Figure, alternate
from benchmarks.rigs import APEX, Recording, apex_launch, serve, training


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def preemption(repeats: int, game: str = "ms_pacman") -> list[Figure]:
    """Through the command, with the `apex` preset's learner and a replay of 20,000 or 2M."""
    figures = []
    for held in (20_000, 2_000_000):
        arguments = game, "--preset=apex", "--set=env.games=32", "--no-eval", "--frames=off"
        arguments += "--set=replay.learning_starts_steps=1", "--set=placement.metrics_period_s=0.1"
        with tempfile.TemporaryDirectory() as name:
            folder, resumes, saves = Path(name), [], []
            stock(folder, held, arguments)
            for _ in range(repeats):
                start = time.perf_counter()
                with training(*arguments, folder=folder) as run:
                    first = run.wait_for(lambda row: True)
                    resumes.append(time.perf_counter() - start)
                    run.wait_for(lambda row, first=first: row["updates"] > first["updates"])
                    run.process.terminate()
                    saves.append(_seconds(run.process.wait))
                assert first["replay_size"] > 0.99 * held and run.process.returncode == 75
        figures += [
            Figure(f"{held:,} held: command to running, s", resumes),
            Figure(f"{held:,} held: SIGTERM to exit, s", saves, at_most=20),
        ]
    return figures


def stock(folder: Path, held: int, arguments: tuple[str, ...]) -> None:
    """A run folder whose checkpoint holds recorded play, which is quicker than playing it all."""
    command = [*APEX, "train", *arguments, "--inline", "--frames=1", "--run-dir", folder]
    subprocess.run(command, check=True, capture_output=True)
    checkpoints, launch = Checkpoints(folder / "checkpoints"), apex_launch(arguments[0])
    manifest = checkpoints.resume().manifest
    with serve(launch, 2) as served:
        Recording.of(launch, games=8, steps_each=1000).fill(served.shards, held)
        replay = [shard.snapshot for shard in served.shards]
        checkpoints.save(None, replay, manifest.metrics, manifest.record_sizes)


def publishing(repeats: int, game: str = "qbert") -> list[Figure]:
    figures = []
    for preset in ("quick", "apex"):
        launch = apex_launch(game, {"preset": preset, "placement.device": "cpu"})
        with serve(launch, 1) as served:
            learner = served.assembly().learner(LearnerStart())
        figures += _publishing(repeats, preset, learner, Policy(launch.policy_info, "auto"))
    return figures


def _publishing(repeats: int, preset: str, learner, policy: Policy) -> list[Figure]:
    trainer, file = learner.trainer, learner.publisher.policy_file(0)
    parts = {
        "the learner's thread copies": lambda: trainer.download(
            in_half_precision(trainer.policy.state_dict())
        ),
        "another thread serialises": lambda: learner.publisher.policy_file(0),
        "an actor loads": lambda: policy.load(file),
    }
    return alternate(
        10 * repeats,
        {f"{preset}: {name}, ms": lambda p=p: 1000 * _seconds(p) for name, p in parts.items()},
    )


def evaluation(repeats: int, policy: Path) -> list[Figure]:
    def command(episodes: int) -> None:
        arguments = "eval", policy, f"--episodes={episodes}"
        subprocess.run([*APEX, *arguments], check=True, capture_output=True)

    return alternate(
        repeats,
        {
            "apex eval, 1 game, s": lambda: _seconds(lambda: command(1)),
            "apex eval, 30 games, s": lambda: _seconds(lambda: command(30)),
            "evaluate(), 30 games, s": lambda: _seconds(lambda: apex_dqn.evaluate(policy)),
        },
    )


def agreement(policy: Path) -> list[Figure]:
    """Over 16,000 states of the policy's own play, in bf16 as an actor's."""
    exact, rounded = (Policy.from_file(policy, precision) for precision in ("fp32", "bf16"))
    games, random = make_games(exact.info.env, 16), np.random.default_rng(0)
    stacks, losses = FrameStacks(games.spec, games.reset(np.arange(16))), []
    for _ in range(1000):
        values, rough = (each.q_values(stacks.frames) for each in (exact, rounded))
        losses += list(values.max(1) - values[np.arange(16), rough.argmax(1)])
        outcome = games.step(epsilon_greedy(rough, 0.01, random))
        stacks.push(outcome.frames)
        stacks.restart(outcome.ended, outcome.first_frames)
    game = exact.info.env.game
    return [
        Figure(f"{game}: bf16 picks fp32's action, %", [100 * np.equal(losses, 0).mean()], 98),
        Figure(f"{game}: the most value lost, thousandths", [1000 * float(max(losses))]),
    ]
