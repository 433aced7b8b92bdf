"""Whole runs on what users bring: any observation, action, scale or torso."""

import functools
import random
import sys

import numpy as np
import pytest
import torch

import apex_dqn
from apex_core.nn.policy import Policy
from apex_dqn.policy import playing
from apex_dqn.policy.exporting import export
from tests import user_envs
from tests.processes import apex_train, free_port, output_of
from tests.support import TINY, advance_until, read_rows, start_inline, train

QUICKLY = {"returns.n_step": 1, "returns.gamma": 0.5, "replay.samples_per_insert": 4}
QUICKLY |= {"learner.learning_rate": 0.002, "eval.final_episodes": 8, "eval.epsilon": 0}
QUICKLY |= {"placement.cpus": 1}


def learn(folder, name, arguments=None, settings=None, frames=1600):
    settings = QUICKLY | {"env.args": arguments or {}} | (settings or {})
    return train(folder, f"tests.user_envs:{name}", settings, frames=frames)


def weights_of(folder):
    return apex_dqn.load_policy(folder, allow_import=True).network.state_dict()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments", "torso"),
    [
        ("Picture", {"shape": (3, 36, 36), "height_axis": 1}, "nature"),
        (
            "Picture",
            {"shape": (2, 36, 36, 1), "height_axis": 1, "dtype": "float32", "top": 1e-3},
            "nature",
        ),
        ("Picture", {"shape": (9, 9, 4), "dtype": "bool", "top": 1}, "grid"),
        ("Cockpit", {}, "grid (convolutional) + mlp"),
        ("Scaled", {"sign": 1e-6, "reading": 1e6}, "mlp"),
        ("Levers", {}, "mlp"),
        ("Switches", {}, "mlp"),
        ("Barred", {}, "mlp"),
    ],
)
def test_it_is_learned(tmp_path, capsys, name, arguments, torso):
    assert learn(tmp_path, name, arguments).score == 5
    printed = capsys.readouterr().out
    count = sum(p.numel() for p in apex_dqn.load_policy(tmp_path).network.torso.parameters())
    assert f"Torso: {torso}" in printed
    assert f"with {count:,} weights" in printed
    assert "Observation: " in printed
    assert "Actions: " in printed


@pytest.mark.slow
def test_the_unit_of_rewards_changes_nothing_but_the_unit_of_values(tmp_path, capsys):
    prizes, sign = (1, 2.0**-30, 2.0**30), np.array([[[0, 1, 0, 10.0]]])
    for prize in prizes:
        assert learn(tmp_path / str(prize), "Scaled", {"prize": prize}).score == 5 * prize
    assert "Final score: 4.66e-09" in capsys.readouterr().out
    plain, *others = (apex_dqn.load_policy(tmp_path / str(p)).q_values(sign) / p for p in prizes)
    np.testing.assert_allclose(others, [plain, plain], rtol=1e-4)
    last = read_rows(tmp_path / str(prizes[2]) / "metrics.jsonl")[-1]
    assert 0.3 < last["q_value"] / prizes[2] < 2


def test_values_keep_their_meaning_when_larger_rewards_turn_up():
    trainer = start_inline("tests.user_envs:Doors", {"network.head": "quantile"}).learner.trainer
    networks, sign = (trainer.online, trainer.target, trainer.policy), torch.eye(3)[:, None]
    trainer.calibrate_rewards(3, 10)
    before = [network(sign) * 3 for network in networks]
    trainer.calibrate_rewards(7**0.5 * 3, 10)
    assert trainer.target.reward_unit.size.item() == pytest.approx(6)
    torch.testing.assert_close([network(sign) * 6 for network in networks], before)


@pytest.mark.slow
def test_a_categorical_head_reaches_returns_far_beyond_ten():
    settings = {"preset": "rainbow", "returns.gamma": 0.98, "returns.n_step": 8}
    settings |= {"replay.samples_per_insert": 32, "learner.target_period_updates": 10}
    settings |= {"learner.learning_rate": 0.005, "learner.decay_updates": 700}
    cluster = start_inline("tests.toy_envs:Constant", settings)
    advance_until(cluster, lambda: cluster.learner.trainer.updates >= 700)
    policy = Policy(cluster.learner.publisher.info)
    policy.load(cluster.learner.publisher.policy_file(0))
    assert policy.q_values(np.ones((1, 1, 1))).max() == pytest.approx(0.5 / 0.02, rel=0.1)
    given = apex_dqn.configure(
        "CartPole-v1", preset="rainbow", settings={"network.value_range": (0, 9)}
    )
    assert (given.network.value_range, given.network.normalize_rewards) == ((0, 9), False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule", [{}, {"learner.double": False}, {"learner.munchausen_alpha": 0}], ids=str
)
def test_a_target_never_counts_on_a_barred_action(tmp_path, rule):
    learn(tmp_path, "Temptation", settings=rule | {"learner.target_period_updates": 10})
    values = apex_dqn.load_policy(tmp_path).q_values(np.ones((1, 1, 1)))
    np.testing.assert_allclose(values, [[0, 1]], atol=0.1)  # With the mask ignored, 2.


@pytest.mark.slow
def test_a_policy_takes_a_dict_and_masks_and_gives_the_environments_actions(tmp_path):
    learn(tmp_path / "dict", "Cockpit", {}, frames=400)
    policy, env = apex_dqn.load_policy(tmp_path / "dict"), user_envs.Cockpit()
    seen, _ = env.reset(seed=1)
    flat = user_envs.spaces.flatten(env.observation_space, seen).astype(np.float32)[None, None]
    whole = {
        "dials": ([[seen["dials"][0]]], [[seen["dials"][1]]]),
        "view": seen["view"][None, None],
    }
    np.testing.assert_array_equal(policy.q_values(whole), policy.q_values(flat))
    export(tmp_path / "dict", tmp_path / "p.pt2")
    exported = torch.export.load(tmp_path / "p.pt2").module()(torch.from_numpy(flat))
    np.testing.assert_allclose(exported, policy.q_values(flat), atol=1e-5)

    learn(tmp_path / "levers", "Levers", frames=8)
    only_the_fifth = np.arange(6)[None] == 4
    action = apex_dqn.load_policy(tmp_path / "levers").act(np.ones((1, 1, 3)), only_the_fifth)
    assert action.tolist() == [[3, -1]]


@pytest.mark.slow
def test_dropout_and_batch_statistics_are_for_the_gradient_pass_alone(tmp_path):
    settings = {"network.torso": "tests.user_envs:Normed"}
    assert learn(tmp_path, "Doors", settings=settings).score == 5
    policy, signs = apex_dqn.load_policy(tmp_path, True), np.eye(3, dtype=np.float32)[:, None]
    values = policy.q_values(signs)
    np.testing.assert_allclose(values[:1], policy.q_values(signs[:1]), atol=1e-5)
    export(tmp_path, tmp_path / "p.pt2", allow_import=True)
    exported = torch.export.load(tmp_path / "p.pt2").module()(torch.from_numpy(signs))
    np.testing.assert_allclose(exported, values, atol=1e-5)

    cluster = start_inline("tests.user_envs:Doors", settings)
    trainer, x = cluster.learner.trainer, torch.from_numpy(signs)
    advance_until(cluster, lambda: trainer.updates >= 30)
    norm, average = trainer.online.torso[2], trainer.policy.torso[2]
    assert norm.num_batches_tracked == average.num_batches_tracked == trainer.updates
    assert 0 < (average.running_var - norm.running_var).norm() < (1 - norm.running_var).norm() / 5
    assert torch.equal(trainer.target(x), trainer.target(x))
    with torch.no_grad():
        assert torch.equal(trainer.online(x), trainer.online(x))
    assert not torch.equal(trainer.online(x), trainer.online(x))


def test_a_torso_of_the_wrong_width_is_refused(tmp_path):
    with pytest.raises(apex_dqn.UsageError, match=r"must map .* to \(2, 32\), and gives \(2, 3\)"):
        learn(tmp_path, "Doors", settings={"network.torso": "tests.user_envs:NarrowTorso"})


def test_inline_repeats_for_global_generators_and_leaves_them_alone(tmp_path):
    for name in ("first", "second"):
        random.seed(name)
        before = random.getstate()
        learn(tmp_path / name, "Unseeded", settings={"eval.epsilon": 1}, frames=600)
        assert random.getstate() == before
    for file in ("policy.safetensors", "episodes.jsonl", "final_eval.json"):
        assert (tmp_path / "first" / file).read_bytes() == (tmp_path / "second" / file).read_bytes()


def test_an_endless_game_is_cut_off_in_evaluations_which_show_progress(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(playing, "PROGRESS_PERIOD_S", 0)
    assert learn(tmp_path, "Endless", settings={"env.max_episode_frames": 7}).score == 7
    assert "Evaluating: 3 of 8 games, 22 frames" in capsys.readouterr().out
    assert {row["length"] for row in read_rows(tmp_path / "episodes.jsonl")} == {7}
    apex_dqn.evaluate(tmp_path, episodes=1, allow_import=True)
    assert "Evaluating: 0 of 1 games, 7 frames" in capsys.readouterr().err


def helpers_in(log):
    events = [line.split() for line in log.read_text().splitlines()]
    return [{pid for event, pid in events if event == kind} for kind in ("started", "ended")]


def test_every_environment_is_closed_inline(tmp_path):
    learn(tmp_path / "run", "WithHelper", {"log": str(tmp_path / "log")}, frames=400)
    started, ended = helpers_in(tmp_path / "log")
    assert len(started) >= 4 + 2 + 1
    assert ended == started


@pytest.mark.ray
def test_on_ray_slow_games_are_no_stall_and_all_are_closed(tmp_path):
    """A batch of resets takes 3.2 s, and one of them 0.2 s."""
    (file := tmp_path / "my envs.py").write_text(
        "from tests.user_envs import Slow, WithHelper\n"
        "class Both(WithHelper, Slow):\n    seconds = 0.2\n"
    )
    settings = f"env.args.log={tmp_path}/log", "placement.stall_timeout_s=2", "placement.cpus=1"
    flags = "--actors=1", "--shards=1", "--frames=170", *(f"--set={each}" for each in settings)
    output_of(apex_train(f"{file}:Both", tmp_path / "run", *flags))
    assert read_rows(tmp_path / "run" / "metrics.jsonl")[-1]["restarts"] == 0
    started, ended = helpers_in(tmp_path / "log")
    assert len(started) >= 16
    assert ended == started


def test_a_game_that_can_exist_only_once_is_told_how(tmp_path):
    port = {"env.args.port": free_port(), "env.games": 1}
    with pytest.raises(apex_dqn.UsageError, match=r"already in use.*env.games=1 --no-eval"):
        train(tmp_path, "tests.user_envs:OnePort", port)
    train(tmp_path, "tests.user_envs:OnePort", port, frames=50, evaluate=False)
    assert len(apex_dqn.evaluate(tmp_path, 4, allow_import=True).scores) == 4


def test_classes_and_functions_are_games_and_each_has_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = functools.partial(apex_dqn.train, settings=TINY, frames=40, inline=True, evaluate=False)

    def with_prize(prize):
        return lambda: user_envs.Scaled(prize=prize)

    games = user_envs.Doors, functools.partial(user_envs.Scaled, 2), with_prize(1), with_prize(2)
    folders = [run(game).run_dir for game in games]
    assert len(set(folders)) == 4
    assert run("tests.user_envs:Doors").run_dir == folders[0]
    assert run(with_prize(2)).run_dir == folders[3]
    assert all(score % 2 == 0 for score in apex_dqn.evaluate(folders[3], 9).scores)
    with pytest.raises(apex_dqn.UsageError, match="class or function that makes one"):
        run(user_envs.Doors())


def test_a_file_is_found_from_any_folder_even_under_a_taken_name(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    (folder := tmp_path / "my project").mkdir()
    (folder / "neighbour_of_random.py").write_text("from tests.user_envs import Doors")
    (folder / "random.py").write_text("from neighbour_of_random import Doors as Mine")
    monkeypatch.chdir(tmp_path)
    train(run := tmp_path / "run", "my project/random.py:Mine", frames=40, evaluate=False)
    monkeypatch.chdir(run)
    assert apex_dqn.train(run_dir=run, frames=80).frames == 80
    with pytest.raises(apex_dqn.UsageError, match="there is no file"):
        apex_dqn.configure("elsewhere/random.py:Mine")


@pytest.mark.slow
def test_first_weights_from_another_game_bring_only_what_fits(tmp_path):
    small = {"network.channels": [4, 4, 4], "env.games": 1, "replay.learning_starts_steps": 1}
    run = functools.partial(train, settings=small, evaluate=False)
    run(source := tmp_path / "source", "pong", frames=2400)
    old = weights_of(source)
    for game, same_actions in (("pong", True), ("space_invaders", True), ("qbert", False)):
        run(tmp_path / game, game, frames=4, init_from=source)
        new = weights_of(tmp_path / game)
        assert torch.equal(new["torso.linear.weight"], old["torso.linear.weight"])
        assert torch.equal(new["head.value.weight"], old["head.value.weight"]) == same_actions
        assert torch.equal(new["torso.background"], old["torso.background"]) == (game == "pong")
    run(tmp_path / "breakout", "breakout", frames=2400, init_from=source)
    background = weights_of(tmp_path / "breakout")["torso.background"]
    assert (background.median(), old["torso.background"].median()) == (0, 87)
