import numpy as np
from scipy.stats import chisquare

from apex_core.system.executors import ImmediateExecutor
from apex_learner import sampler
from tests.support import local_shard, numbered_chunk

CALLS = ImmediateExecutor()
PRIORITIES = np.array([50.0, 150] + [0.05, 0.15] * 10)  # 100:1 in mass, and 1:10 in size.


def draw(masses, count=60_000):
    shards = [local_shard(seed=seed) for seed in range(3)]  # The last stays empty.
    shards[0].insert(numbered_chunk(0, PRIORITIES[:2]), 0, 1, 1)
    shards[1].insert(numbered_chunk(2, PRIORITIES[2:]), 0, 1, 1)
    stacks = np.empty((1, 2, count, 1, 1), np.int64)
    plan = sampler.plan(masses, count, np.random.default_rng(0))
    return shards, sampler.draw(shards, plan, [None] * 3, stacks, CALLS), stacks[0, 0].ravel()


def test_lopsided_shards_are_drawn_as_one_buffer():
    _, samples, items = draw([200, 2, 0])
    expected = PRIORITIES / PRIORITIES.sum()
    assert chisquare(np.bincount(items), len(items) * expected).pvalue > 1e-3
    np.testing.assert_allclose(samples.probabilities, expected[items], rtol=1e-6)
    weights = (22 * expected[items]) ** -0.4
    found = sampler.importance_weights(samples.probabilities, 0.4)
    np.testing.assert_allclose(found, weights / weights.max(), rtol=1e-6)


def test_probabilities_stay_true_when_the_masses_are_stale():
    _, samples, items = draw([1, 1, 0])
    frequencies = np.bincount(items) / len(items)
    np.testing.assert_allclose(samples.probabilities, frequencies[items], rtol=0.15)


def test_priorities_return_to_their_items():
    shards, samples, items = draw([1, 1, 0], count=2000)
    sampler.update(samples.ids, items + 1.0, CALLS)
    assert [shard.stats().mass for shard in shards] == [1 + 2, sum(range(3, 23)), 0]
