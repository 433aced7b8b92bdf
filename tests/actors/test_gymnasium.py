"""From an environment of any kind to frames, and from a mistake in one to a line that names it."""

import inspect

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import apex_dqn
from apex_actors.catalog import make_games
from apex_actors.exploration import epsilon_greedy
from apex_actors.spaces import action_spec, legal_actions, observation_spec
from apex_actors.trial import try_game
from apex_core.config import NetworkConfig
from apex_core.errors import RunError, UsageError
from apex_core.experience.frames import FrameLayout
from apex_dqn.config.request import resolve
from tests import user_envs
from tests.support import advance_until, sample, start_inline, train


def env_config(name, **settings):
    return resolve(f"tests.user_envs:{name}", None, {"env": settings}).env


def box(shape, dtype=np.uint8, high=1):
    return spaces.Box(0, high, shape, dtype)


@pytest.mark.parametrize(
    ("space", "kind", "sides"),
    [
        (box((4, 84, 84)), "nature", (84, 84)),
        (box((4, 84, 84, 1), np.float32), "nature", (84, 84)),
        (box((2, 3, 40, 60)), "nature", (40, 60)),
        (box((210, 160, 3)), "nature", (210, 160)),
        (box((64, 64), np.float32), "nature", (64, 64)),
        (box((32, 32, 3)), "grid", (32, 32)),
        (box((7, 7, 3)), "grid", (7, 7)),
        (box((10, 10, 10), bool), "grid", (10, 10)),
        (box((8, 8, 111), bool), "grid", (8, 8)),
        (box((17, 9, 9), np.float32), "grid", (9, 9)),
        (box((2, 6, 7), np.int8), "grid", (6, 7)),
        (box((6, 7), np.int64), "grid", (6, 7)),
        (spaces.MultiBinary((10, 10, 4)), "parts", (10, 10)),
        (spaces.MultiDiscrete(np.full((5, 6), 3)), "parts", (5, 6)),
        (box((128,)), "mlp", None),
        (box((4, 128)), "mlp", None),
        (box((4, 1, 50), np.float32), "mlp", None),
        (box((30, 20), np.float32, np.inf), "mlp", None),
    ],
)
def test_pictures_are_found_in_any_layout(space, kind, sides):
    spec = observation_spec(space)
    assert NetworkConfig().kind_for(spec) == kind
    assert [picture.sides for picture in spec.pictures] == ([sides] if sides else [])


def test_a_dict_keeps_each_part_in_its_own_type_all_the_way_through_replay():
    settings = {"env.args.shape": (48, 48, 3), "placement.shards": 1, "returns.n_step": 1}
    cluster = start_inline("tests.user_envs:Cockpit", settings)
    advance_until(cluster, lambda: cluster.shards[0].stats().size)
    spec = cluster.learner.publisher.info.spec
    assert [part.dtype for part in spec.observation.parts] == ["uint8", "float64", "uint8"]
    assert spec.observation.frame_bytes == 3 + 8 + 48 * 48 * 3

    drawn, stacks, _ = sample(cluster.shards[0], 50)
    assert drawn.status.bytes / drawn.status.size < 400, "it compresses as a picture does"
    altitudes = stacks.reshape(50, -1)[:, 3:11].copy().view(np.float64)
    assert len(np.unique(altitudes)) > len(np.unique(altitudes.astype(np.float32)))
    observations, _ = FrameLayout(spec).unpack(stacks)
    assert (observations[:, 0, :3].sum(1) == 1).all()
    assert (observations[:, 0, 4:].mean(1) == 255 / 3).all()


def test_a_networks_input_is_what_gymnasium_flattens_to():
    games, env = make_games(env_config("Cockpit"), 1), user_envs.Cockpit()
    observations, _ = FrameLayout(games.spec).unpack(games.reset(np.array([4]))[:, None])
    expected = spaces.flatten(env.observation_space, env.reset(seed=4)[0])
    np.testing.assert_array_equal(observations[0, 0], expected.astype(np.float32))


def test_a_reused_array_and_a_ragged_info_do_no_harm():
    games = make_games(env_config("InPlace", max_episode_frames=2), 4)
    games.reset(np.arange(4))
    first, last = (games.step(np.zeros(4, int)) for _ in range(2))
    assert (first.frames == 1).all()
    assert (last.frames == 2).all()
    assert (last.first_frames == np.zeros((4, 3))).all()


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (spaces.Discrete(3), [1, 0, 1], [0, 2]),
        (spaces.MultiDiscrete([2, 3]), (np.array([0, 1]), np.array([1, 0, 1])), [3, 5]),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 1], [3, 5]),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 0, 0, 1, 0], [1, 4]),
        (spaces.MultiDiscrete([2, 3]), np.array([[0, 1, 0], [0, 0, 1]]), [1, 5]),
        (spaces.MultiDiscrete([2, 2]), ([0, 1], [1, 1]), [2, 3]),
        (spaces.MultiDiscrete([2, 2]), [0, 1, 1, 1], "ambiguous"),
        (spaces.MultiBinary(3), np.array([1, 2, 0]), [4, 6]),
        (spaces.Discrete(3), [1, 1], "a flag for each action"),
    ],
)
def test_masks_in_each_form(space, mask, expected):
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=expected):
            legal_actions(mask, space, action_spec(space))
    else:
        assert np.flatnonzero(legal_actions(mask, space, action_spec(space))).tolist() == expected


def test_exploration_is_even_over_the_legal_actions():
    masks = np.tile([False, True, False, True, True], (30_000, 1))
    q_values, random = np.where(masks, 0, -np.inf), np.random.default_rng(0)
    shares = np.bincount(epsilon_greedy(q_values, np.ones(30_000), random, masks)) / 30_000
    np.testing.assert_allclose(shares, masks[0] / 3, atol=0.01)


def test_a_mask_that_comes_late_is_not_ignored(tmp_path):
    late = {"env.args.first": 3}
    with pytest.raises(UsageError, match=r"env\.action_mask=true"):
        train(tmp_path / "auto", "tests.user_envs:Barred", late)
    late["env.action_mask"] = True
    assert train(tmp_path / "on", "tests.user_envs:Barred", late).state == "finished"


BROKEN_LINE = inspect.getsourcelines(user_envs.BrokenStep)[1] + 2


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("OldReset", {}, "old Gym API.*takes no seed"),
        ("OldStep", {}, "old Gym API.*terminated, truncated"),
        ("Shows", {"value": [0, 1]}, r"has the shape \(2,\), and its space says \(3,\)"),
        ("Shows", {"value": [0, 1], "first": 1}, r"has the shape \(2,\)"),
        ("Shows", {"value": [0, 0.5, 1], "dtype": "uint8"}, "holds 0.5, and its space says uint8"),
        ("Shows", {"value": [0, 300, 1], "dtype": "uint8"}, "holds 300"),
        ("Shows", {"value": [0, np.nan, 1]}, "observation holds nan"),
        ("Shows", {"value": None}, "does not consist of numbers"),
        ("OffTheMap", {}, "holds 0, which is not in its space"),
        ("Chatty", {}, "the part 'order' .* is a Text.*env.without=order"),
        ("TooManyActions", {}, "more than 65,536 actions"),
        ("shared", {}, "the same instance every time"),
        ("forgets_to_return", {}, "gives a NoneType"),
        ("BrokenStep", {}, rf"KeyError: 'key' \(at .*user_envs.py, line {BROKEN_LINE}\)"),
        ("Slow", {"seconds": "two"}, r"TypeError.*user_envs.py, line \d+"),
        ("Dors", {}, "did you mean 'Doors'"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, name, arguments, message):
    with pytest.raises(UsageError, match=message) as refusal:
        train(tmp_path, f"tests.user_envs:{name}", {"env.args": arguments})
    assert "\n" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_a_nan_in_mid_run_is_named_as_an_observation(tmp_path):
    arguments = {"env.args": {"value": [0, np.nan, 1], "first": 4}}
    with pytest.raises(RunError, match="observation holds nan"):
        train(tmp_path, "tests.user_envs:Shows", arguments)


def test_a_part_can_be_left_out():
    spec = try_game(env_config("Chatty", without="order")).spec.observation
    assert [part.path for part in spec.parts] == [("sign",)]
    with pytest.raises(UsageError, match="did you mean 'order'"):
        try_game(env_config("Chatty", without="orders"))


@pytest.mark.parametrize(("name", "warns"), [("normalised", True), ("rescaled", False)])
def test_a_wrapper_with_statistics_of_its_own_gets_a_warning(tmp_path, capsys, name, warns):
    train(tmp_path, f"tests.user_envs:{name}", frames=8, evaluate=False)
    assert ("keeps statistics of its own" in capsys.readouterr().out) == warns


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("PongDeterministic-v4", "PongNoFrameskip-v4"),
        ("Pong-v5", "ALE/Pong-v5"),
        ("ALE/SpaceInvaders-v4", "SpaceInvadersNoFrameskip-v4"),
        ("Breakout-v0", "ALE/Breakout-v5"),
        ("BreakoutNoFrameskip", "breakout"),
        ("CartPole", "CartPole-v1"),
        ("Acrobot-v0", "Acrobot-v1"),
        ("Seaquets", "seaquest"),
    ],
)
def test_a_suggested_game_is_the_one_meant_and_is_taken(typed, meant):
    with pytest.raises(UsageError, match=f"did you mean '{meant}'"):
        apex_dqn.configure(typed)
    apex_dqn.configure(meant)


def test_nothing_is_suggested_for_a_name_like_no_other():
    with pytest.raises(UsageError, match="`apex games` lists"):
        apex_dqn.configure("xqzzyw")


def test_an_ale_id_keeps_its_options_or_is_refused(monkeypatch):
    def configure(**options):
        spec = gymnasium.envs.registration.EnvSpec(
            "Mine-v0", "ale_py.env:AtariEnv", kwargs={"game": "breakout", **options}
        )
        monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
        return apex_dqn.configure("Mine-v0").env

    env = configure(mode=8, difficulty=1, full_action_space=True, max_num_frames_per_episode=90)
    assert (env.mode, env.difficulty, env.full_action_set) == (8, 1, True)
    assert (env.max_episode_frames, env.protocol) == (90, "sticky")
    assert try_game(configure(obs_type="ram")).spec.observation.shape == (128,)
    for option in ({"frameskip": 3}, {"repeat_action_probability": 0.1}):
        with pytest.raises(UsageError, match=next(iter(option))):
            configure(**option)


@pytest.mark.parametrize("variation", [{"mode": 8}, {"difficulty": 1}])
def test_a_variation_is_the_one_that_ale_plays(variation):
    ours = make_games(resolve("ALE/Breakout-v5", None, {"env": variation}).env, 1)
    ours.reset(np.array([0]))
    reference = gymnasium.make("ALE/Breakout-v5", **variation)
    reference.reset(seed=0)
    states = ours.state(0), reference.unwrapped.ale.cloneState()
    found, expected = ((state.getCurrentMode(), state.getDifficulty()) for state in states)
    assert found == expected == (variation.get("mode", 0), variation.get("difficulty", 0))
    with pytest.raises(UsageError, match=r"breakout has no \w+ 99; it has 0, "):
        try_game(resolve("breakout", None, {"env": dict.fromkeys(variation, 99)}).env)
