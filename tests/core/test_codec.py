import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from apex_actors.atari import AtariGames
from apex_core.config import EnvConfig
from apex_core.experience import codec

PADDING = np.zeros(codec.PADDING_BYTES, np.uint8)


def assert_round_trip(frames, row_bytes):
    code, ends = codec.encode(frames, row_bytes)
    code = np.concatenate([code, PADDING])
    canvas, at = codec.new_canvas(frames.shape[1], row_bytes), 0
    for index, frame in enumerate(frames):
        if index % codec.KEY_PERIOD_FRAMES == 0:
            canvas[row_bytes:] = 171  # A key frame must not depend on what came before.
        at = codec.paint(code, at, 1, canvas, row_bytes)
        assert at == ends[index]
        np.testing.assert_array_equal(canvas[row_bytes : row_bytes + len(frame)], frame)
    return ends[-1] / len(frames)


@given(
    height=st.integers(1, 200),
    width=st.integers(1, 120),
    count=st.integers(1, 40),
    colours=st.sampled_from([1, 2, 3, 256]),
    seed=st.integers(0, 2**32),
)
def test_any_film_survives(height, width, count, colours, seed):
    random = np.random.default_rng(seed)
    frames = np.zeros((count, height, width), np.uint8)
    for index in range(count):
        frames[index] = frames[index - 1]
        for _ in range(random.integers(4)):
            top, bottom = np.sort(random.integers(height + 1, size=2))
            left, right = np.sort(random.integers(width + 1, size=2))
            shape = np.where(random.random(2) < 0.5, 1, (bottom - top, right - left))
            frames[index, top:bottom, left:right] = random.integers(colours, size=shape)
    assert_round_trip(frames.reshape(count, -1), max(64, width))


@pytest.mark.parametrize("size", [64, 99])
def test_a_stack_is_right_at_any_address_and_touches_nothing_beside_it(size):
    film = np.random.default_rng(0).integers(256, size=(4, size), dtype=np.uint8)
    code = np.append(codec.encode(film, 64)[0], np.zeros(codec.PADDING_BYTES, np.uint8))
    memory = np.empty(4 * size + 128, np.uint8)
    for start in range(64):
        memory[:] = 7
        out = memory[start : start + 4 * size].reshape(1, 1, 1, -1)
        assert codec.decode_stacks(code, np.array([[4]]), 64, 4, np.arange(1), out)
        assert memory.tolist() == [7] * start + film.T.ravel().tolist() + [7] * (128 - start)


def test_a_change_after_a_very_long_gap():
    frames = np.zeros((2, 100_000), np.uint8)
    frames[1, -1] = 1
    assert assert_round_trip(frames, 100) < 20


@pytest.mark.parametrize(("game", "most_bytes"), [("pong", 150), ("battle_zone", 1500)])
def test_real_play_survives_and_shrinks(game, most_bytes):
    games = AtariGames(EnvConfig(game=game), 1)
    games.reset(np.array([0]))
    actions = np.random.default_rng(0).integers(games.spec.actions, size=(300, 1))
    frames = np.array([games.step(action).frames.ravel() for action in actions])
    assert assert_round_trip(frames, 84) < most_bytes


@given(junk=st.binary(max_size=200), frames=st.integers(1, 3))
def test_junk_never_paints_outside_the_canvas(junk, frames):
    memory = np.full(3000, 99, np.uint8)
    canvas = memory[1000 : 1000 + 64 + 300 + codec.PADDING_BYTES]
    code = np.concatenate([np.frombuffer(junk, np.uint8), PADDING])
    assert -1 <= codec.paint(code, 0, frames, canvas, 64) <= len(junk)
    canvas[:] = 99
    assert (memory == 99).all()
