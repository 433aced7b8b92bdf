"""An actor and the learner, each against its own limit."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv

from apex_dqn.runtime.messages import LearnerStart
from apex_learner.learner import Learner
from benchmarks.figures import Figure, alternate, rate, ratio
from benchmarks.rigs import Recording, apex_launch, serve, steady_rate

_GAMES = 64


@contextlib.contextmanager
def playing(game: str, games: int) -> Iterator[Callable[[], float]]:
    """An actor of the `apex` preset on one thread, as a way to measure its steps/s."""
    torch.set_num_threads(1)
    with serve(apex_launch(game, {"env.games": games, "placement.device": "cpu"}), 1) as served:
        assembly = served.assembly()
        assembly.learner(LearnerStart()).step()  # Publishes the first weights.
        player = assembly.actor(0)
        yield lambda: rate(lambda: games * player.step(), 4)


def actor(repeats: int, game: str = "pong") -> list[Figure]:
    random, bare = np.random.default_rng(0), AtariVectorEnv(game, _GAMES, num_threads=1)
    bare.reset()

    def step_bare() -> int:
        return len(bare.step(random.integers(bare.single_action_space.n, size=_GAMES))[0])

    with playing(game, _GAMES) as steps_per_s:
        ours, theirs = alternate(
            repeats,
            {
                "actor, steps/s": steps_per_s,
                "AtariVectorEnv alone, steps/s": lambda: rate(step_bare, 4),
            },
        )
    return [ours, theirs, ratio("actor / emulator", ours, theirs, 0.75)]


def in_memory_samples_per_s(learner: Learner, seconds: float) -> float:
    """On one batch that is already on the device."""
    batch = next(learner.trainer.upload(learner.feed.buffers[0]))

    def work() -> int:
        return learner.trainer.update(batch).cpu().shape[1]

    return rate(work, seconds)


def learner(repeats: int) -> list[Figure]:
    torch.set_num_threads(1)
    launch = apex_launch("pong", {"placement.device": "cpu", "placement.prefetch": 1})
    with serve(launch, 1) as served:
        Recording.of(launch, games=8, steps_each=500).fill(served.shards, 60_000)
        alone = served.assembly().learner(LearnerStart())
        while not alone.step():
            pass
        alone.feed.executor.shutdown()
    live = "--preset=apex", "--samples-per-insert=off", "--actors=1", "--device=cpu"
    live += "--set=env.games=64", "--set=placement.learner_threads=1"
    loaded, unloaded = alternate(
        repeats,
        {
            "beside an actor, samples/s": lambda: steady_rate("samples", 20, "pong", *live),
            "in memory, samples/s": lambda: in_memory_samples_per_s(alone, 10),
        },
    )
    return [loaded, unloaded, ratio("beside an actor / in memory", loaded, unloaded, 0.9)]
