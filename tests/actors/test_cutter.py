import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from apex_actors.cutter import ChunkCutter
from apex_actors.games import Outcome, step_flags
from apex_core.config import ReturnsConfig
from apex_core.experience import chunks
from apex_core.experience.chunks import ChunkSpec
from apex_core.experience.returns import fold
from apex_core.experience.spec import ObservationSpec
from apex_core.weights.store import Version
from tests.support import local_shard, sample

GAMMA = 0.9


def frame(game, step):
    return np.array([game + 1, step], np.uint8)


def value(game, step):
    return np.sin(game + 3.0 * step)


def reward(game, step):
    return np.cos(5.0 * game + step)


def play(cutter, games):
    """Play (length, terminates) games one after another, with every number a known function."""
    for game, (length, terminates) in enumerate(games):
        for step in range(length):
            over = np.array([step == length - 1])
            ended = np.flatnonzero(over)
            outcome = Outcome(
                frame(game, step + 1)[None],
                np.array([reward(game, step)]),
                step_flags(over & terminates, over),
                ended,
                frame(game + 1, 0)[None][ended],
            )
            q_values = value(game, step) - np.array([[0, 0.5]])
            last_values = np.array([value(game, length)])[ended]
            yield from cutter.add(
                q_values, np.array([step % 2]), outcome, last_values, Version(1, 0)
            )


@given(
    games=st.lists(
        st.tuples(st.integers(1, 3) | st.integers(1, 70), st.booleans()), min_size=1, max_size=5
    ),
    n=st.integers(1, 40),
    stack=st.sampled_from([1, 2, 4]),
    chunk_steps=st.integers(1, 50),
)
def test_transitions_equal_a_brute_force_reference(games, n, stack, chunk_steps):
    spec = ChunkSpec(observation=ObservationSpec(dtype="uint8", shape=(2,), stack=stack), n_step=n)
    config = ReturnsConfig(n_step=n, gamma=GAMMA, clip_rewards=False)
    cutter = ChunkCutter(spec, chunk_steps, config, np.abs, frame(0, 0)[None])
    cut = chunks.join(list(play(cutter, games)))
    transitions = [(game, step) for game, (length, _) in enumerate(games) for step in range(length)]
    assert len(cut.priorities) == len(transitions)

    def observation(game, step):
        return [frame(game, t) if t >= 0 else [0, 0] for t in range(step - stack + 1, step + 1)]

    shard = local_shard(spec, alpha=0)
    shard.insert(cut, 0, 1, 1)
    drawn, observations, following = sample(shard, 20 * len(transitions))
    returns, discounts = fold(drawn.windows, config)
    counters, rows = np.unique(drawn.counters, return_index=True)
    assert len(counters) == len(transitions)
    for row, (game, step), priority in zip(rows, transitions, cut.priorities, strict=True):
        length, terminates = games[game]
        end = min(step + n, length)
        total = sum(GAMMA ** (t - step) * reward(game, t) for t in range(step, end))
        discount = 0 if terminates and end == length else GAMMA ** (end - step)
        error = total + discount * value(game, end) - (value(game, step) - 0.5 * (step % 2))
        assert np.array_equal(observations[row], observation(game, step))
        assert np.array_equal(following[row], observation(game, end))
        assert drawn.windows["action"][row, 0] == step % 2
        found = returns[row], discounts[row], priority
        assert np.allclose(found, (total, discount, abs(error)), atol=1e-5)
