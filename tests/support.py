"""Builders that several test modules share."""

import functools
import json
import time

import numpy as np

import apex_dqn
from apex_actors.trial import try_game
from apex_core.config import LearnerConfig
from apex_core.experience import chunks
from apex_core.experience.chunks import PLAYED, ChunkSpec
from apex_core.experience.spec import ObservationSpec
from apex_core.replay.client import ShardClient
from apex_core.system.signals import Stop
from apex_core.weights.store import Version
from apex_dqn.config.request import resolve
from apex_dqn.preflight.access import Access
from apex_dqn.run import slot_states
from apex_dqn.runtime.inline import InlineRuntime
from apex_dqn.runtime.messages import Launch, LearnerStart, Orders, Recovery
from apex_replay.service import ShardService

QUICK = resolve("pong", None, {})
NUMBERS = ChunkSpec(observation=ObservationSpec(dtype="int64", shape=(1,)), n_step=1)

# Small enough to start at once, and to update a hundred times a second.
TINY = {
    "env.games": 4,
    "network.hidden_units": 32,
    "actor.chunk_steps": 16,
    "actor.epsilon_anneal_steps": 0,
    "replay.capacity": 20_000,
    "replay.learning_starts_steps": 200,
    "replay.samples_per_insert": 1,
    "learner.batch_size": 32,
    "learner.fetch_batches": 2,
    "learner.average_updates": 4,
    "learner.publish_period_updates": 8,
    "eval.episodes": 2,
    "eval.final_episodes": 2,
    "placement.device": "cpu",
    "placement.learner_threads": 1,
}


def quick_learner(**changes):
    return LearnerConfig(**dict(QUICK.learner) | changes)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def saved_slot_states(folder):
    return slot_states.decode(max(folder.glob("checkpoints/*/exploration.*")).read_bytes())


def train(folder, game="CartPole-v1", settings=None, **flags):
    flags = {"frames": 2000, "inline": True} | flags
    return apex_dqn.train(game, run_dir=folder, settings=TINY | (settings or {}), **flags)


def local_shard(spec=NUMBERS, capacity=1000, alpha=1.0, seed=0, max_bytes=None):
    shard = ShardClient(functools.partial(ShardService().call, "run"), spec)
    shard.configure(capacity, alpha, seed, incarnation=1, allowance=None, max_bytes=max_bytes)
    return shard


def numbered_chunk(first, priorities):
    """Transitions whose observations are `first`, `first + 1` and so on."""
    steps = np.zeros(len(priorities), NUMBERS.step_dtype)
    steps["flags"] = PLAYED
    frames = np.arange(first, first + len(priorities) + 1)[:, None]
    return chunks.pack(NUMBERS, frames, steps, np.array(priorities), Version(1, 0))


def fill(shard, priorities, chunk_steps=1):
    """Insert transitions whose observations equal their counters."""
    first = shard.stats().inserted
    starts = range(0, len(priorities), chunk_steps)
    parts = [numbered_chunk(first + i, priorities[i : i + chunk_steps]) for i in starts]
    assert shard.insert(chunks.join(parts), writer=0, incarnation=1, sequence=first)


def sample(shard, count):
    """What was drawn, and each of its arrays of observations [count, stack, *shape]."""
    spec = shard.spec.observation
    stacks = np.empty((1, shard.spec.stacks, count, *spec.shape, spec.stack), spec.dtype)
    drawn = shard.sample(count)
    shard.decode(drawn, np.arange(count), stacks)
    return drawn, *np.moveaxis(stacks[0], -1, 2)


def make_launch(game="CartPole-v1", settings=None, incarnation=1, base=TINY):
    config = resolve(game, None, base | {"placement.inline": True} | (settings or {}))
    return Launch(config, try_game(config.env).spec, "run", incarnation, 0, Access("token"))


def start_inline(game="CartPole-v1", settings=None, incarnation=1, base=TINY):
    """Real roles, for a test to step by hand."""
    launch = make_launch(game, {"placement.evaluate": False} | (settings or {}), incarnation, base)
    cluster, replay = (
        InlineRuntime(launch, Recovery(lambda: launch, LearnerStart), Stop()),
        launch.config.replay,
    )
    for seed, shard in enumerate(cluster.shards):
        shard.configure(replay.capacity // len(cluster.shards), replay.alpha, seed, 1, None)
    cluster.start_roles()
    return cluster


def advance_until(cluster, condition):
    orders = Orders(frames=0, steps_left=np.inf, evaluate_now=False)
    for _ in range(20_000):
        if condition():
            return
        cluster.poll(orders)
        if cluster.failure:
            raise cluster.failure
    raise AssertionError("the roles made no progress")
