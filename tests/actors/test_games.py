import ale_py
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

from apex_actors.atari import AtariGames
from apex_actors.catalog import make_games, resolve
from apex_actors.episodes import Scoreboard
from apex_actors.stacks import FrameStacks
from apex_core.config import EnvConfig
from apex_core.errors import UsageError
from apex_core.experience.chunks import LIFE_LOST, TRUNCATED


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Pong", ("pong", None)),
        ("space_invaders", ("space_invaders", None)),
        ("SpaceInvaders", ("space_invaders", None)),
        ("ALE/Pong-v5", ("pong", "sticky")),
        ("PongNoFrameskip-v4", ("pong", "noop")),
        ("cartpole-v1", ("CartPole-v1", "gymnasium")),
    ],
)
def test_names(name, expected):
    named = resolve(name)
    assert (named.pop("game"), named.pop("protocol", None), named) == (*expected, {})


def test_a_game_that_is_cut_off_ends_on_its_real_last_frame():
    short, long = (AtariGames(EnvConfig(max_episode_frames=cap), 1) for cap in (400, 4000))
    first_frames, _ = (games.reset(np.array([0])) for games in (short, long))
    for _ in range(100):
        cut, uncut = (games.step(np.array([2])) for games in (short, long))
    assert (cut.ended.size, uncut.ended.size) == (1, 0)
    np.testing.assert_array_equal(cut.frames, uncut.frames)
    np.testing.assert_array_equal(cut.first_frames, first_frames)


@pytest.mark.slow
def test_noop_starts_vary_and_actions_do_not_stick():
    games = AtariGames(EnvConfig(protocol="noop", max_episode_frames=4), 1)
    games.reset(np.array([0]))
    ale, starts = games._consoles[0].ale, set()
    for _ in range(200):
        games.step(np.array([0]))
        starts.add(ale.getEpisodeFrameNumber())
    assert ale.getFloat("repeat_action_probability") == 0
    assert starts <= set(range(1, 31))
    assert len(starts) > 25


def test_continuous_actions_are_refused():
    with pytest.raises(UsageError, match="discrete actions"):
        make_games(EnvConfig(game="Pendulum-v1", protocol="gymnasium"), 1)


def test_an_action_out_of_range_is_an_error_and_no_hang():
    games = AtariGames(EnvConfig(), 1)
    games.reset(np.array([0]))
    with pytest.raises(ValueError, match="below 6"):
        games.step(np.array([6]))


def test_a_score_is_bare_ales_for_the_whole_game_at_four_frames_a_step():
    games, scoreboard = AtariGames(EnvConfig(game="space_invaders"), 1), Scoreboard(1)
    games.reset(np.array([7]))
    ale = ale_py.ALEInterface()
    ale.setInt("random_seed", 7)
    ale.setFloat("repeat_action_probability", 0.25)
    ale.loadROM(ale_py.roms.get_rom_path("space_invaders"))
    ale.reset_game()
    moves, random = ale.getMinimalActionSet(), np.random.default_rng(0)
    score, lives_lost, episodes = 0, 0, []
    while not episodes:
        assert not ale.game_over()
        action = random.integers(len(moves), size=1)
        score += sum(ale.act(moves[action[0]]) for _ in range(4))
        outcome = games.step(action)
        lives_lost += bool(outcome.flags[0] & LIFE_LOST)
        episodes = scoreboard.add(outcome, np.zeros(1))
    assert ale.game_over()
    assert episodes[0].score == score > 20
    assert episodes[0].length == -(-ale.getEpisodeFrameNumber() // 4)
    assert lives_lost >= 2


@pytest.mark.slow
@pytest.mark.parametrize("game", ["seaquest", "riverraid", "air_raid"])  # The last is taller.
def test_stacks_equal_those_of_ales_own_preprocessing(game):
    games = AtariGames(EnvConfig(game=game, max_episode_frames=200), 2)
    stacks = FrameStacks(games.spec, games.reset(np.array([1, 2])))
    reference = AtariVectorEnv(
        game,
        2,
        autoreset_mode="SameStep",
        max_num_frames_per_episode=200,
        repeat_action_probability=0.25,
        noop_max=0,
        use_fire_reset=False,
    )
    expected, _ = reference.reset(seed=np.array([1, 2]))
    for step, actions in enumerate(np.random.default_rng(0).integers(6, size=(120, 2)), 1):
        np.testing.assert_array_equal(stacks.frames, expected)
        expected = reference.step(actions)[0]
        outcome = games.step(actions)
        stacks.push(outcome.frames)
        assert (outcome.flags & TRUNCATED).all() == (step % 50 == 0)
        stacks.restart(outcome.ended, outcome.first_frames)
