"""Draws from all shards as from one buffer."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from apex_core.arrays import Array
from apex_core.replay.client import ShardClient
from apex_core.replay.protocol import unless_down
from apex_core.replay.replay_pb2 import Allowance, Status


class Plan(NamedTuple):
    shares: Array  # Each shard's chance of supplying a sample.
    owners: Array  # The shard chosen for each sample.


class Ids(NamedTuple):
    """Which items one shard supplied, and for which rows."""

    shard: ShardClient
    rows: Array
    incarnation: int
    counters: Array


class Samples(NamedTuple):
    windows: Array
    memories: Array
    probabilities: Array  # That each item had of being drawn.
    ids: list[Ids]
    statuses: list[Status | None]  # None for a shard that is down.

    @property
    def is_whole(self) -> bool:
        """False if a shard went down that was to supply some."""
        return sum(len(ids.rows) for ids in self.ids) == len(self.probabilities)


def plan(masses: Sequence[float], count: int, random: np.random.Generator) -> Plan:
    """Split `count` independent draws over the shards, by their last known priority masses."""
    shares = np.array(masses) / sum(masses)
    return Plan(shares, random.choice(len(shares), count, p=shares))


def reserve(plan: Plan, batches: int, count: int) -> Plan:
    """Gives the first `count` rows of every batch to one further shard."""
    owners = plan.owners.reshape(batches, -1).copy()
    owners[:, :count] = len(plan.shares)
    return plan._replace(shares=np.append(plan.shares, 1), owners=owners.ravel())


def draw(
    shards: Sequence[ShardClient],
    plan: Plan,
    allowances: Sequence[Allowance],
    stacks: Array,
    calls: Executor,
) -> Samples:
    """Carry out a plan, on all shards at once, decoding as `ShardClient.decode` does."""
    count, spec = len(plan.owners), shards[0].spec
    windows = np.empty((count, spec.window), spec.step_dtype)
    memories = np.empty((count, spec.memory_size), np.float32)
    samples = Samples(windows, memories, np.empty(count), [], [])
    dealt = [np.flatnonzero(plan.owners == index) for index in range(len(shards))]
    replies = [
        calls.submit(unless_down, shard.sample, len(rows), allowance)
        for shard, rows, allowance in zip(shards, dealt, allowances, strict=True)
    ]
    for index, (shard, rows) in enumerate(zip(shards, dealt, strict=True)):
        drawn = replies[index].result()
        samples.statuses.append(drawn and drawn.status)
        if drawn is None:
            continue
        shard.decode(drawn, rows, stacks)
        samples.memories[rows] = drawn.memories
        # As bytes: NumPy copies records field by field.
        samples.windows.view(np.uint8)[rows] = drawn.windows.view(np.uint8)
        samples.probabilities[rows] = plan.shares[index] * drawn.probabilities
        samples.ids.append(Ids(shard, rows, drawn.status.incarnation, drawn.counters))
    return samples


def update(ids: Sequence[Ids], priorities: Array, calls: Executor) -> None:
    replies = [
        calls.submit(unless_down, shard.update, incarnation, counters, priorities[rows])
        for shard, rows, incarnation, counters in ids
        if rows.size
    ]
    for reply in replies:
        reply.result()


def importance_weights(probabilities: Array, beta: float) -> Array:
    """(N × P) ^ −β, scaled so that the largest along the last axis is 1; N cancels."""
    weights: Array = (probabilities.min(-1, keepdims=True, initial=1) / probabilities) ** beta
    return weights


def annealed_beta(first: float, anneal_updates: int | None, updates: int) -> float:
    return first + (1 - first) * min(1, updates / anneal_updates) if anneal_updates else first
