"""`apex record`, and learning from what it writes."""

import json
import shutil

import gymnasium
import minari
import numpy as np
import pytest
import torch

import apex_dqn
from apex_actors import datasets
from apex_actors.catalog import make_games
from apex_actors.datasets import RecordedGame
from apex_actors.evaluation import Match
from apex_actors.games import step_flags
from apex_core.nn.imitation import ConservativePenalty, MarginLoss
from apex_dqn.run import status
from tests.processes import apex_train, output_of
from tests.support import advance_until, make_launch, sample, start_inline, train
from tests.toy_envs import Chain

CHAIN = "tests.toy_envs:Chain"


@pytest.fixture(scope="module")
def solutions(tmp_path_factory):
    """Ten games that open the lock."""
    folder, is_last = tmp_path_factory.mktemp("demos"), np.arange(30) == 29
    game = RecordedGame(
        range(31), [None] * 31, Chain().key, 1.0 * is_last, step_flags(is_last, is_last)
    )
    games = make_games(make_launch(CHAIN).config.env, 1)
    datasets.write(folder, "chain-v0", games, [game] * 10)
    return folder


def recorded(tmp_path, game, settings=None, episodes=2):
    train(tmp_path / "run", game, {"eval.epsilon": 1} | (settings or {}), frames=4, evaluate=False)
    scores = apex_dqn.record(tmp_path / "run", tmp_path / "my demos", episodes, allow_import=True)
    return tmp_path / "my demos", scores


def test_a_long_recording_shows_its_progress(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("apex_dqn.policy.recording.PROGRESS_PERIOD_S", 0)
    recorded(tmp_path, "CartPole-v1")
    assert capsys.readouterr().err.endswith("Recording: 1 of 2 games\nRecording: 2 of 2 games\n")


def test_minari_reads_the_games_that_eval_plays_and_the_environment_agrees(tmp_path):
    folder, scores = recorded(tmp_path, "CartPole-v1", episodes=3)
    assert scores == apex_dqn.evaluate(tmp_path / "run", 3).scores
    dataset, env = minari.MinariDataset(folder / "data"), gymnasium.make("CartPole-v1").unwrapped
    assert (dataset.id, dataset.observation_space) == ("my_demos-v0", env.observation_space)
    assert [episode.rewards.sum() for episode in dataset] == scores
    episode = dataset[1]
    env.reset()
    env.state = episode.observations[0]
    for step, action in enumerate(episode.actions):
        observation, _, terminated, *_ = env.step(action)
        np.testing.assert_allclose(observation, episode.observations[step + 1], atol=1e-3)
        assert terminated == episode.terminations[step]


@pytest.mark.parametrize(
    "game",
    [
        pytest.param("breakout", marks=pytest.mark.slow),
        *(f"tests.user_envs:{name}" for name in ("Cockpit", "Levers", "Barred", "InPlace")),
    ],
)
def test_replay_gets_back_byte_for_byte_what_the_policy_saw(tmp_path, monkeypatch, game):

    seen, step = set(), Match.step

    def watch(match, *arguments):
        before, action = match.stacks.frames.tobytes(), step(match, *arguments)
        _, reward, flags = match.steps[-1]
        seen.add((before, action, float(reward), int(flags), match.stacks.frames.tobytes()))
        return action

    monkeypatch.setattr(Match, "step", watch)
    folder, _ = recorded(tmp_path, game)
    settings = {"demos.path": folder, "returns.n_step": 1, "replay.alpha": 0, "env.games": 1}
    drawn, before, after = sample(start_inline(game, settings).learner.feed.demos, 12 * len(seen))
    steps = drawn.windows[["action", "reward", "flags"]][:, 0].tolist()
    assert seen == {
        (a.tobytes(), *s, b.tobytes()) for a, s, b in zip(before, steps, after, strict=True)
    }


@pytest.mark.parametrize(("stretch_steps", "recorded_stretches"), [(1, 8), (4, 2)])
def test_demonstrations_keep_their_share_and_outlast_the_actors_play(
    solutions, stretch_steps, recorded_stretches
):
    settings = {
        "demos.path": solutions,
        "replay.capacity": 400,
        "replay.stretch_steps": stretch_steps,
    }
    cluster = start_inline(CHAIN, settings | {"actor.epsilon_base": 1, "actor.epsilon_exponent": 0})
    advance_until(cluster, lambda: cluster.actors[0].steps > 1000)
    feed = cluster.learner.feed
    assert feed.demos.stats().size == 300
    assert feed.demos.stats().mass != pytest.approx(10 * -(-30 // stretch_steps)), (
        "they are updated"
    )
    for batches in feed.buffers:
        states = batches.observations[:, 0, :, 0].argmax(-1)
        is_right = batches.actions[:, 0] == torch.from_numpy(Chain().key)[states]
        assert batches.recorded == recorded_stretches
        assert is_right[:, :recorded_stretches].all()
        assert not is_right[:, recorded_stretches:].all()
        for weights in batches.weights[:, 0].tensor_split([recorded_stretches], 1):
            assert (weights.amax(1) == 1).all()


def test_the_two_penalties_by_hand(solutions):
    settings = {"demos.path": solutions, "learner.batch_size": 3, "demos.share": 0.6}
    learner = start_inline(CHAIN, settings).learner
    batch = next(learner.trainer.upload(learner.feed.buffers[0])).batch()
    masks = torch.tensor([[True, True, False]] * 3)
    batch = batch._replace(actions=torch.tensor([0, 1, 0]), masks=masks)
    values = torch.tensor([[1.0, 2, 99], [1, 2, 99], [1, 2, 99]])
    assert MarginLoss(0.5)(values, batch).tolist() == [1.5, 0, 0]
    expected = 2 * (np.log(np.exp(1) + np.exp(2)) - np.array([1, 2, 1]))
    np.testing.assert_allclose(ConservativePenalty(2)(values, batch), expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("offline", [False, True])
def test_ten_demonstrations_open_the_lock_that_chance_does_not(tmp_path, solutions, offline):
    settings = {"learner.learning_rate": 0.003, "env.games": 16}
    flags = {"demos": solutions, "offline": offline}
    train(tmp_path, CHAIN, settings, frames=1000, evaluate=False, **flags)
    assert train(tmp_path, CHAIN, settings, frames=6000, **flags).score == 1
    assert (status.read(tmp_path)["replay_size"] == 0) == offline


@pytest.mark.parametrize(("offline", "weight"), [(False, "margin"), (True, "conservatism")])
def test_each_way_of_learning_has_its_own_penalty(solutions, offline, weight):
    def loss(**weights):
        settings = {"path": solutions, "offline": offline} | weights
        cluster = start_inline(CHAIN, {f"demos.{name}": value for name, value in settings.items()})
        advance_until(cluster, lambda: cluster.learner.loss is not None)
        return cluster.learner.loss

    without = loss(margin=0, conservatism=0)
    assert (
        loss(**{"margin": 5, "conservatism": 5, weight: 0}) == without < loss(**{weight: 5}) - 0.5
    )


@pytest.mark.ray
def test_offline_on_ray(tmp_path, solutions):
    flags = "--demos", solutions, "--offline", "--shards=1", "--frames=6000", "--no-eval"
    printed = output_of(apex_train(CHAIN, tmp_path, *flags, "--set=learner.learning_rate=0.003"))
    assert "Actors: 0." in printed
    assert apex_dqn.evaluate(tmp_path, 2, allow_import=True).mean == 1


def without_spaces(folder):
    about = json.loads((file := folder / "data" / "metadata.json").read_text())
    del about["action_space"]
    file.write_text(json.dumps(about | {"env_spec": "{}"}))


@pytest.mark.parametrize(
    ("settings", "damage", "message"),
    [
        (
            {"env.args.length": 9},
            None,
            r"other observations: Discrete\(32\), .* has Discrete\(11\)",
        ),
        ({}, shutil.rmtree, "cannot read .* as a Minari data set"),
        ({}, without_spaces, "does not state its observations and actions"),
        ({}, lambda folder: (folder / "data" / "main_data.hdf5").write_text("x"), "cannot read"),
        ({"learner.batch_size": 1}, None, "at least two stretches"),
        ({"demos.offline": True, "placement.actors": 2}, None, "no actors"),
    ],
)
def test_a_data_set_that_does_not_fit_is_refused(tmp_path, solutions, settings, damage, message):
    copy = shutil.copytree(solutions, tmp_path / "copy")
    if damage:
        damage(copy)
    with pytest.raises(apex_dqn.UsageError, match=message):
        train(tmp_path / "run", CHAIN, settings, demos=copy)


def test_as_many_actions_that_mean_something_else_are_refused(tmp_path):
    datasets.write(tmp_path, "pong-v0", make_games(make_launch("pong").config.env, 1), [])
    with pytest.raises(apex_dqn.UsageError, match=r"other actions: .*RIGHTFIRE.*game has .*DOWN"):
        train(tmp_path / "run", "qbert", demos=tmp_path)


def test_a_recording_neither_overwrites_nor_leaves_a_part(tmp_path, monkeypatch):
    folder, _ = recorded(tmp_path, "CartPole-v1")
    with pytest.raises(apex_dqn.UsageError, match="exists already"):
        apex_dqn.record(tmp_path / "run", folder)
    monkeypatch.delattr(datasets, "_as_columns")
    with pytest.raises(NameError):
        apex_dqn.record(tmp_path / "run", tmp_path / "other")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["my demos", "run"]
