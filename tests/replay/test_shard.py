import numpy as np
import psutil
import pytest
from scipy.stats import chisquare

from apex_core.experience import chunks
from apex_core.experience.chunks import PLAYED, ChunkSpec
from apex_core.experience.spec import ObservationSpec
from apex_core.replay.protocol import ReplayError
from apex_core.replay.replay_pb2 import Allowance
from apex_core.weights.store import Version
from tests.support import NUMBERS, fill, local_shard, numbered_chunk, sample


@pytest.mark.parametrize("alpha", [0, 0.6, 1])
@pytest.mark.parametrize("size", [1, 2, 3, 1000])
@pytest.mark.parametrize("wrapped", [False, True])
def test_draws_follow_priority_to_the_alpha(size, alpha, wrapped):
    shard = local_shard(capacity=size if wrapped else 2 * size + 1, alpha=alpha)
    priorities = np.random.default_rng(size).uniform(0.5, 8, 2 * size + 1 if wrapped else size)
    fill(shard, priorities)
    oldest = len(priorities) - size
    priorities[-1] = 5
    shard.update(1, np.array([len(priorities) - 1]), np.array([5]))

    drawn, observations, _ = sample(shard, 60_000)
    np.testing.assert_array_equal(observations.ravel(), drawn.counters)
    expected = priorities[oldest:] ** alpha / (priorities[oldest:] ** alpha).sum()
    np.testing.assert_allclose(drawn.probabilities, expected[drawn.counters - oldest], rtol=1e-5)
    counts = np.bincount(drawn.counters - oldest, minlength=size)
    assert size == 1 or chisquare(counts, 60_000 * expected).pvalue > 1e-3


def test_updates_for_items_that_are_gone_are_dropped_and_counted():
    shard = local_shard(capacity=4)
    fill(shard, [1] * 6)
    shard.update(1, np.array([0, 1, 5, 6, -1]), np.array([100, 100, 2, 100, 100]))
    assert (shard.stats().mass, shard.stats().stale_updates) == (5, 4)

    shard.configure(4, 1, 0, incarnation=2, allowance=None)
    fill(shard, [1] * 3)
    shard.update(1, np.array([2]), np.array([100]))
    assert (shard.stats().mass, shard.stats().stale_updates) == (3, 1)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1])
def test_bad_priorities_are_refused_and_change_nothing(bad):
    shard = local_shard()
    fill(shard, [1, 2])
    before = shard.stats()
    with pytest.raises(ReplayError, match="finite and not negative"):
        shard.update(1, np.array([0, 1]), np.array([7, bad]))
    with pytest.raises(ReplayError, match="finite and not negative"):
        fill(shard, [7, bad])
    assert shard.stats() == before


def test_repeats_are_dropped_per_writer_and_incarnation():
    shard = local_shard()
    for writer, incarnation, sequence in [(0, 1, 1), (0, 1, 1), (1, 1, 1), (0, 2, 1), (0, 1, 1)]:
        assert shard.insert(numbered_chunk(0, [1]), writer, incarnation, sequence)
    assert (shard.stats().inserted, shard.stats().repeated_inserts) == (3, 2)


def test_the_allowance_holds_inserts_back_until_it_is_renewed():
    shard, chunk = local_shard(), numbered_chunk(0, [1] * 5)
    shard.allow(Allowance(inserted=1, incarnation=1))
    assert shard.insert(chunk, 0, 1, 1)
    assert not shard.insert(chunk, 0, 1, 2)
    shard.sample(1)
    assert not shard.insert(chunk, 0, 1, 2)
    shard.allow(Allowance(inserted=99, incarnation=7))  # Meant for another incarnation.
    assert not shard.insert(chunk, 0, 1, 2)
    shard.sample(1, Allowance(inserted=6, incarnation=1))
    assert shard.insert(chunk, 0, 1, 2)
    assert shard.stats().inserted == 10


def test_extra_columns_come_back_with_their_window():
    spec = ChunkSpec(observation=NUMBERS.observation, n_step=2, extras=("bonus",))
    shard, steps = local_shard(spec), np.zeros(3, spec.step_dtype)
    steps["bonus"], steps["flags"] = [1, 2, 3], PLAYED
    shard.insert(chunks.pack(spec, np.arange(4), steps, np.ones(3), Version(1, 0)), 0, 1, 1)
    drawn = shard.sample(50)
    expected = np.array([[1, 2], [2, 3], [3, 0]])[drawn.counters]
    np.testing.assert_array_equal(drawn.windows["bonus"], expected)


@pytest.mark.parametrize(("max_bytes", "bytes_bind"), [(2**23, True), (2**28, False)])
def test_noise_survives_many_wraps_in_level_memory(max_bytes, bytes_bind):
    spec = ChunkSpec(observation=ObservationSpec(dtype="uint8", shape=(100, 100)), n_step=1)
    shard = local_shard(spec, capacity=2000, max_bytes=max_bytes)
    film = np.random.default_rng(0).integers(256, size=(51, 100, 100), dtype=np.uint8)
    steps = np.zeros(50, spec.step_dtype)
    steps["flags"] = PLAYED
    chunk, memory = chunks.pack(spec, film, steps, np.ones(50), Version(1, 0)), []
    for sequence in range(600):
        shard.insert(chunk, 0, 1, sequence)
        drawn, observations, following = sample(shard, 10)
        np.testing.assert_array_equal(observations[:, 0], film[drawn.counters % 50])
        np.testing.assert_array_equal(following[:, 0], film[drawn.counters % 50 + 1])
        memory.append(psutil.Process().memory_info().rss)
    assert max(memory) - memory[60] < 20e6
    assert (shard.stats().evicted_for_bytes > 0) == bytes_bind
    assert shard.stats().size < 850 if bytes_bind else shard.stats().size == 2000


def test_a_snapshot_restores_items_and_priorities():
    shard, copy = local_shard(capacity=700, alpha=0.5), local_shard(capacity=700, alpha=0.5)
    priorities = np.arange(1.0, 1001)
    fill(shard, priorities, chunk_steps=7)
    for page in shard.snapshot():
        copy.restore(page)
    assert copy.stats().size == shard.stats().size
    drawn, observations, _ = sample(copy, 1000)
    expected = priorities[observations.ravel()] ** 0.5 / shard.stats().mass
    np.testing.assert_allclose(drawn.probabilities, expected)


@pytest.mark.parametrize(
    ("column", "value"), [("reward", np.nan), ("reward", -np.inf), ("action", 3), ("flags", 0)]
)
def test_a_step_that_would_poison_the_learner_is_refused(column, value):
    spec = NUMBERS.model_copy(update={"actions": 3})
    shard, steps = local_shard(spec), np.array([(2, PLAYED, -3e38)] * 2, spec.step_dtype)
    assert shard.insert(chunks.pack(spec, np.arange(3), steps, np.ones(2), Version(1, 0)), 0, 1, 1)
    steps[column][1] = value
    with pytest.raises(ReplayError, match="malformed"):
        shard.insert(chunks.pack(spec, np.arange(3), steps, np.ones(2), Version(1, 0)), 0, 1, 2)


def test_a_reply_that_would_be_too_large_is_refused():
    spec = ChunkSpec(observation=ObservationSpec(dtype="uint8", shape=(500, 500)), n_step=1)
    film = np.random.default_rng(0).integers(256, size=(2, 500, 500), dtype=np.uint8)
    shard, steps = local_shard(spec), np.array([(0, PLAYED, 0)], spec.step_dtype)
    shard.insert(chunks.pack(spec, film, steps, np.ones(1), Version(1, 0)), 0, 1, 1)
    with pytest.raises(ReplayError, match="do not fit in a reply"):
        shard.sample(2**16)


@pytest.mark.parametrize("n_step", [1, 2, 7, 12])
def test_chunks_that_were_cut_for_longer_returns_serve_shorter_ones(n_step):
    spec = ChunkSpec(observation=ObservationSpec(dtype="uint8", shape=(1,), stack=4), n_step=12)
    shard = local_shard(spec.model_copy(update={"n_step": n_step}))
    steps = np.array([(0, PLAYED, 1)] * 30, spec.step_dtype)
    frames = np.arange(34, dtype=np.uint8)[:, None]
    shard.insert(chunks.pack(spec, frames, steps, np.ones(25), Version(1, 0)), 0, 1, 1)
    drawn, _, following = sample(shard, 300)
    lengths = np.minimum(n_step, 30 - drawn.counters)
    np.testing.assert_array_equal(drawn.windows["reward"].sum(1), lengths)
    np.testing.assert_array_equal(following[..., 0], (drawn.counters + lengths)[:, None] + range(4))
