import functools
import json
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import apex_dqn
from apex_core.config import Config
from apex_dqn.config.files import read_config
from apex_dqn.run.folder import RunFolder
from apex_dqn.scores.atari57 import RANDOM_AND_HUMAN
from tests.processes import MATCH
from tests.support import advance_until, read_rows, start_inline, train


def policy_bytes(folder):
    return (folder / "policy.safetensors").read_bytes()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_run_leaves_its_whole_record_and_its_config_repeats_it(tmp_path, capsys):
    settings = {"eval.epsilon": 1, "returns.n_step": 3}  # Single transitions have no padding.
    result = train(first := tmp_path / "first", settings=settings)
    assert (result.state, result.frames) == ("finished", 2000)
    printed = capsys.readouterr().out
    assert str(first) in printed
    assert "frames 2,000 (100%)" in printed
    assert "\x1b" not in printed

    last = read_rows(first / "metrics.jsonl")[-1]
    assert last["samples"] == 32 * last["updates"] > 0
    assert last["steps"] >= last["replay_size"] > 1500
    assert None not in (last["wall_s"], last["score"], last["train_score"], last["replay_bytes"])
    episodes = read_rows(first / "episodes.jsonl")
    assert set(episodes[0]) == {"frames", "score", "length", "truncated", "epsilon", "source"}
    assert {episode["source"] for episode in episodes} == {"actor", "eval"}
    assert all(episode["score"] == episode["length"] for episode in episodes)
    assert json.loads((first / "final_eval.json").read_text())["mean"] == result.score
    curves = EventAccumulator(str(first / "tensorboard")).Reload()
    assert curves.Scalars("updates")[-1].value == last["updates"]

    apex_dqn.train(config=first / "config.toml", run_dir=(second := tmp_path / "second"))
    assert policy_bytes(second) == policy_bytes(first)
    assert read_rows(second / "episodes.jsonl") == episodes


def test_a_resume_keeps_learner_and_replay_and_counts_the_budget_on(tmp_path):
    train(tmp_path)
    before, policy = read_rows(tmp_path / "metrics.jsonl"), policy_bytes(tmp_path)
    assert train(tmp_path).frames == 2000
    assert (read_rows(tmp_path / "metrics.jsonl"), policy_bytes(tmp_path)) == (before, policy)

    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"frames": 2500}\n{"fra')  # What a killed run leaves after its checkpoint.
    assert train(tmp_path, frames=4000, shards=3, actors=2).frames == 4000
    first, *_, last = read_rows(tmp_path / "metrics.jsonl")[len(before) :]
    for name in ("frames", "updates", "replay_size"):
        assert first[name] == before[-1][name]
    assert 1300 < last["samples"] - first["samples"] <= 2000
    assert json.loads((tmp_path / "final_eval.json").read_text())["frames"] == 4000


def test_other_settings_a_live_run_and_a_strangers_folder_are_left_untouched(tmp_path):
    train(run := tmp_path / "run", frames=400)
    before = contents(run)
    with pytest.raises(apex_dqn.UsageError, match=r"returns.gamma 0.99 -> 0.5"):
        train(run, settings={"returns.gamma": 0.5})
    claim = RunFolder(run).claim(read_config(run / "config.toml"))
    with claim, pytest.raises(apex_dqn.UsageError, match="in use"):
        train(run)
    with pytest.raises(apex_dqn.UsageError, match="not a run folder"):
        train(tmp_path)
    assert contents(tmp_path) == before

    shutil.rmtree(run / "checkpoints")
    with pytest.raises(apex_dqn.UsageError, match="would overwrite"):
        train(run)


@pytest.mark.slow
def test_until_score_keeps_the_policy_that_scored_and_it_plays_on_its_own(tmp_path):
    result = train(
        run := tmp_path / "run", MATCH, {"returns.n_step": 1}, frames=50_000, until_score=20
    )
    last = read_rows(run / "metrics.jsonl")[-1]
    assert result.frames < 50_000
    assert last["score"] == 20

    copy = shutil.copy(run / "policy.safetensors", tmp_path / "copy")
    shutil.rmtree(run)
    with pytest.raises(apex_dqn.UsageError, match="allow-import"):
        apex_dqn.evaluate(copy)
    scores = apex_dqn.evaluate(copy, episodes=40, allow_import=True)
    assert (len(scores.scores), scores.frames) == (40, last["score_frames"])
    assert scores.mean > 19.5
    assert apex_dqn.load_policy(copy).act(np.eye(4)[:, None]).tolist() == [0, 1, 2, 3]

    assert train(tmp_path / "heir", MATCH, frames=8, init_from=copy).score > 19
    with pytest.raises(apex_dqn.UsageError, match="other observations"):
        train(tmp_path / "misfit", init_from=copy)


@pytest.mark.slow
@pytest.mark.parametrize("game", RANDOM_AND_HUMAN)
def test_every_game_starts_and_trains(game, monkeypatch):
    monkeypatch.setattr("apex_core.replay.writer.INSERT_TRANSITIONS", 16)  # Fewer steps to play.
    settings = {"env.games": 1, "replay.learning_starts_steps": 1, "learner.batch_size": 4}
    cluster = start_inline(game, settings)
    advance_until(cluster, lambda: cluster.learner.loss)  # It is 0 while the screen stands still.
    assert 0 < cluster.learner.loss < np.inf


SWITCHES = {
    "seed": 1,
    "env.game": "FrozenLake-v1",
    "env.games": 5,
    "env.structured": False,
    "env.without": "dials",
    "env.action_mask": False,
    "network.normalize_rewards": False,
    "env.max_episode_frames": 6,
    "actor.epsilon_base": 0.9,
    "actor.epsilon_exponent": 0,
    "actor.epsilon_anneal_steps": 1000,
    "actor.sync_period_steps": 1000,
    "actor.chunk_steps": 2,
    "network.hidden_units": 16,
    "network.normalize_inputs": False,
    "network.atom_spacing": "even",
    "network.head": "quantile",
    "network.atoms": 5,
    "network.value_range": [0, 3],
    "network.noise_sigma": 0.5,
    "replay.beta_anneal_updates": 5,
    "learner.munchausen_alpha": 0.5,
    "learner.munchausen_tau": 1,
    "learner.novelty_scale": 1,
    "network.dueling": "off",
    "network.layer_norm": False,
    "network.torso": "tests.toy_parts:Torso",
    "network.rescale_values": True,
    "network.memory": "lstm",
    "returns.trace": "retrace",
    "returns.trace_decay": 0.1,
    "replay.stretch_steps": 4,
    "replay.stretch_stride": 2,
    "replay.burn_in_steps": 0,
    "replay.max_share": 0,
    "returns.n_step": 1,
    "returns.gamma": 0.5,
    "replay.capacity": 200,
    "replay.learning_starts_steps": 600,
    "replay.alpha": 0,
    "replay.beta": 1,
    "replay.priority_rule": "numpy:square",
    "replay.samples_per_insert": 2,
    "learner.batch_size": 16,
    "learner.fetch_batches": 1,
    "learner.loss": "mse",
    "learner.custom_loss": "tests.toy_parts:halved_loss",
    "learner.double": False,
    "learner.optimizer": "rmsprop",
    "learner.learning_rate": 0.01,
    "learner.decay_updates": 5,
    "learner.decay_to": 1,
    "learner.optimizer_eps": 0.1,
    "learner.max_gradient_norm": 0.001,
    "learner.target_period_updates": 2,
    "learner.average_updates": 2,
    "learner.publish_period_updates": 1000,
}
ATARI_SWITCHES = {
    "env.protocol": "noop",
    "env.full_action_set": True,
    "env.mode": 3,
    "env.difficulty": 1,
    "network.kind": "transformer",
    "network.channels": [8, 8, 8],
    "network.first_kernel": 5,
    "network.subtract_background": False,
    "network.motion_gain": 7,
    "learner.conv_rates": [1, 1, 1],
    "returns.clip_rewards": False,
    "returns.life_loss_ends_return": False,
}
# These do nothing without another.
NEEDS = {
    "network.atoms": ("network.head", "quantile"),
    "network.value_range": ("network.head", "categorical"),
    "network.atom_spacing": ("network.head", "categorical"),
    "network.normalize_rewards": ("env.game", "CliffWalking-v1"),
    "env.structured": ("env.game", "tests.user_envs:Picture"),
    "env.without": ("env.game", "tests.user_envs:Cockpit"),
    "env.action_mask": ("env.game", "tests.formats.envs:Planes"),
    "learner.munchausen_tau": ("learner.munchausen_alpha", 0.5),
    "learner.loss": ("learner.loss", "huber"),
    "returns.clip_rewards": ("network.normalize_rewards", False),
    "replay.burn_in_steps": ("network.memory", "lstm", "replay.stretch_steps", 4),
}


@functools.cache
def learned(atari, needs, switch=None):
    settings = {"learner.publish_period_updates": 2, "learner.decay_updates": 1000}
    if atari:
        settings |= {"env.games": 1, "learner.batch_size": 16, "network.subtract_background": True}
        settings |= {"actor.epsilon_base": 1, "returns.life_loss_ends_return": True}
    settings |= dict(zip(needs[::2], needs[1::2], strict=True))
    if switch:
        settings[switch] = (SWITCHES | ATARI_SWITCHES)[switch]
    game = settings.pop("env.game", "demon_attack" if atari else "CartPole-v1")
    cluster = start_inline(game, settings)
    advance_until(cluster, lambda: cluster.learner.trainer.updates >= (12 if atari else 40))
    *_, bias = cluster.learner.trainer.online.torso.parameters()
    return bias[:16].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("switch", SWITCHES | ATARI_SWITCHES)
def test_every_switch_changes_what_is_learned(switch):
    atari = switch in ATARI_SWITCHES
    assert learned(atari, NEEDS.get(switch, ()), switch) != learned(atari, NEEDS.get(switch, ()))


def test_the_evaluation_settings_change_the_evaluations(tmp_path):
    settings = {"eval.epsilon": 1, "eval.episodes": 3, "eval.final_episodes": 7}
    assert train(tmp_path, MATCH, settings | {"returns.n_step": 1}).score < 8
    assert len(json.loads((tmp_path / "final_eval.json").read_text())["scores"]) == 7
    rows = [row for row in read_rows(tmp_path / "episodes.jsonl") if row["source"] == "eval"]
    assert [row["frames"] for row in rows].count(rows[0]["frames"]) == 3

    tested = {
        *SWITCHES,
        *ATARI_SWITCHES,
        *settings,
        "learner.init_from",
        "learner.max_updates_per_s",
    }
    tested |= {"env.args", "network.torso_args", "replay.priority_args", "learner.loss_args"}
    tested |= {"actor.exploration", "actor.exploration_args"}  # In test_own_exploration.py.
    tested |= {"eval.period_frames", "eval.keep_policies"}  # In test_evaluations.py.
    tested |= {"learner.optimizer_args", "learner.callback", "learner.callback_args"}
    tested |= {"learner.callback_period_updates"}  # These four are in learner/test_seams.py.
    tested |= {f"demos.{name}" for name, _ in Config().demos}  # In test_recorded_play.py.
    assert tested == set(Config().learning_settings()), "each new setting needs a test"
