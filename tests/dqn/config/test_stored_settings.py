"""A run keeps its folder and its meaning, and a setting means what it says."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

import apex_dqn
from apex_core.config import Config
from apex_core.formats import with_one_n_step
from apex_dqn.cli import app
from apex_dqn.config import implied, presets
from apex_dqn.config.files import format_1_settings, read_config, to_toml
from apex_dqn.config.request import Request, resolve
from apex_dqn.config.typed_values import parse_assignment
from apex_dqn.run.resuming import default_path
from apex_dqn.sweep.plan import read_plan
from tests.support import QUICK, read_rows, train

FORMATS = Path(__file__).parents[2] / "formats"


def folder_name(game, settings):
    return default_path(Request.of(game, None, settings)).name


def typed(*assignments, game="CartPole-v1"):
    return resolve(game, None, dict(map(parse_assignment, assignments)))


@pytest.mark.parametrize(
    ("game", "settings", "name"),
    [
        ("pong", {}, "pong-quick-s0-f32ff3c9"),
        ("ALE/Qbert-v5", {"preset": "apex", "seed": 3}, "qbert-apex-s3-559c3a6e"),
        ("BreakoutNoFrameskip-v4", {}, "breakout-quick-s0-396e5c47"),
        (
            "breakout",
            {"learner.learning_rate": 1e-3, "returns.n_step": 1},
            "breakout-quick-s0-3769f306",
        ),
        ("CartPole-v1", {}, "CartPole-v1-quick-s0-3879b2b4"),
        ("CartPole-v1", {"preset": "rainbow"}, "CartPole-v1-rainbow-s0-29d51b84"),
        ("CartPole-v1", {"preset": "strong"}, "CartPole-v1-strong-s0-edcd44d6"),
        (
            "FrozenLake-v1",
            {"env.args": {"is_slippery": False, "desc": ("SF", "FG")}},
            "FrozenLake-v1-quick-s0-b348f96f",
        ),
    ],
)
def test_folders_have_the_names_that_the_first_release_gave_them(game, settings, name):
    assert folder_name(game, settings) == name


@pytest.mark.parametrize(
    "preset", ["apex", "dqn2013", "dqn", "double", "dueling", "prioritized", "rainbow"]
)
def test_no_trick_leaks_into_a_papers_preset(preset):
    expected = with_one_n_step(format_1_settings("quick") | format_1_settings(preset), "returns.")
    found = resolve("pong", None, {"preset": preset}).learning_settings()
    assert {name: found[name] for name in expected} == expected


def test_a_new_default_renames_nothing_and_a_given_value_does(monkeypatch):
    before = folder_name("pong", {})
    monkeypatch.setitem(presets.PRESETS, "quick", presets.PRESETS["quick"] | {"replay.alpha": 0.1})
    assert folder_name("pong", {}) == before != folder_name("pong", {"replay.alpha": 0.6})
    assert folder_name("CartPole-v1", {}) != folder_name("CartPole-v1", {"env.structured": False})


def test_a_setting_that_a_stored_file_lacks_keeps_its_old_meaning():
    """Add a new setting here, with the value that runs had before it existed. Change none."""
    later = {"env.mode": "auto", "env.difficulty": "auto", "env.structured": False}
    later |= {"env.without": [], "env.action_mask": False, "network.atom_spacing": "even"}
    later |= {"network.normalize_inputs": False, "network.normalize_rewards": False}
    later |= {"network.rescale_values": False, "network.memory": "off", "returns.trace": "off"}
    later |= {"returns.trace_decay": 0.8, "replay.stretch_steps": 1, "replay.max_share": 0.9}
    later |= {"replay.stretch_stride": "auto", "replay.burn_in_steps": 0, "demos.path": "off"}
    later |= {"demos.share": 0.25, "demos.margin": 0.8, "demos.offline": False}
    later |= {"demos.conservatism": 1.0, "actor.exploration": "off", "learner.callback": "off"}
    later |= {"learner.callback_period_updates": 1000}
    later |= {"eval.period_frames": "auto", "eval.keep_policies": False}
    first = read_config(FORMATS / "1-dict" / "run" / "config.toml").learning_settings()
    known = {*format_1_settings("quick"), "seed", "env.game"}
    assert {k: v for k, v in first.items() if k not in known and "args" not in k} == later
    repeated = apex_dqn.configure(config=FORMATS / "1-dict" / "run" / "config.toml")
    assert repeated.learning_settings() == first


def test_the_command_that_made_an_old_run_finds_and_resumes_it(tmp_path, monkeypatch):
    stored = read_config(FORMATS / "1-planes" / "run" / "config.toml")
    default = QUICK.learning_settings() | {"env.protocol": "gymnasium"}
    given = {k: v for k, v in stored.learning_settings().items() if v != default[k]}
    monkeypatch.chdir(tmp_path)
    folder = default_path(Request.of(None, None, given))
    shutil.copytree(FORMATS / "1-planes" / "run", folder)
    run = apex_dqn.train(settings=given, frames=700, inline=True, evaluate=False)
    assert (run.run_dir, run.frames) == (folder, 700)
    assert read_config(folder / "config.toml").learning_settings() == stored.learning_settings()
    assert len(json.loads((folder / "run.json").read_text())["starts"]) == 2


def test_a_finished_sweep_stays_finished_under_new_defaults(tmp_path, monkeypatch):
    (file := tmp_path / "s.toml").write_text('games = "CartPole-v1"\nsettings.budget.frames = 64')
    overrides = {"placement.inline": True, "placement.evaluate": False}
    (run,) = read_plan(file, tmp_path, overrides)
    apex_dqn.train(config=run.config, run_dir=run.folder)
    monkeypatch.setitem(implied._GYMNASIUM, "returns.gamma", 0.5)
    assert read_plan(file, tmp_path, overrides) == [run]
    assert run.state() == "finished"


def test_a_folder_alone_resumes_and_only_what_is_typed_against_it_is_refused(tmp_path):
    train(tmp_path, settings={"returns.gamma": 0.5}, frames=400, evaluate=False, seed=3)
    stored = read_config(tmp_path / "config.toml")
    assert apex_dqn.configure(run_dir=tmp_path) == stored
    assert apex_dqn.train(run_dir=tmp_path).frames == 400
    assert apex_dqn.train(run_dir=tmp_path, frames=600).frames == 600
    assert apex_dqn.train("cartpole-v1", run_dir=tmp_path, inline=True, seed=3).frames == 600
    assert read_rows(tmp_path / "metrics.jsonl")[-1]["replay_size"] == 600
    assert apex_dqn.configure(run_dir=tmp_path, minutes=1).budget.frames is None
    assert apex_dqn.configure(run_dir=tmp_path, redis="redis://h").placement.inline is False
    for against, message in (
        ({"seed": 0}, r"\(seed 3 -> 0\)"),
        ({"preset": "dqn"}, r"\(preset quick -> dqn\)"),
        ({"game": "Acrobot-v1"}, r"\(env.game CartPole-v1 -> Acrobot-v1\)"),
        ({"settings": {"returns.gamma": 0.99}}, r"\(returns.gamma 0.5 -> 0.99\)"),
    ):
        with pytest.raises(apex_dqn.UsageError, match=message):
            apex_dqn.train(run_dir=tmp_path, **against)


def test_a_run_is_not_resumed_on_a_game_that_has_changed(tmp_path, monkeypatch):
    train(tmp_path, "tests.user_envs:Doors", frames=40, evaluate=False)
    monkeypatch.setattr("tests.user_envs.Doors.info", lambda _: {"action_mask": [1, 1, 1]})
    with pytest.raises(apex_dqn.UsageError, match="the game has changed"):
        apex_dqn.train(run_dir=tmp_path, frames=80)


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        ([], ("peng", 1, 8)),
        (["returns.n_step=1"], ("off", 1, 1)),
        (["returns.n_step=6"], ("off", 6, 1)),
        (["returns.trace=off"], ("off", 3, 1)),
        (["returns.trace=retrace"], ("retrace", 1, 8)),
        (["replay.stretch_steps=1"], ("off", 3, 1)),
        (["learner.custom_loss=tests.toy_parts:halved_loss"], ("off", 3, 1)),
        (["learner.batch_size=100"], ("peng", 1, 4)),
        (["learner.batch_size=1k"], ("peng", 1, 8)),
        (["learner.batch_size=33"], ("off", 3, 1)),
        (["network.memory=lstm"], ("peng", 1, 32)),
        (["preset=apex", "returns.trace=peng"], ("peng", 1, 16)),
        (["preset=r2d2", "returns.trace=peng"], ("peng", 1, 80)),
    ],
)
@pytest.mark.parametrize("game", ["pong", "CartPole-v1"])
def test_returns_and_stretches_follow_what_was_given(game, assignments, expected):
    config = typed(*assignments, game=game)
    assert (config.returns.trace, config.returns.n_step, config.replay.stretch_steps) == expected


def test_a_quantile_head_learns_quantiles_on_a_gymnasium_task_too():
    assert (typed().learner.loss, typed("network.head=quantile").learner.loss) == ("mse", "huber")


def test_a_given_n_overrules_the_other_returns_of_a_file(tmp_path):
    (new := tmp_path / "all.toml").write_text(to_toml(typed()))
    old = FORMATS / "1" / "run" / "config.toml"
    assert resolve(None, new, {}).returns.trace == "peng"
    assert resolve(None, old, {}).returns.n_step == 2
    for file in (new, old):
        returns = resolve(None, file, {"returns.n_step": 4}).returns
        assert (returns.n_step, returns.trace) == (4, "off")


@pytest.mark.parametrize(("name", "n_step"), [("1-planes", 2), ("1-atari", 2), ("2-dict", 3)])
def test_a_run_whose_returns_were_cut_short_keeps_the_shorter_ones(name, n_step):
    folder = FORMATS / name / "run"
    assert apex_dqn.configure(run_dir=folder).returns.n_step == n_step
    assert apex_dqn.load_policy(folder).info.returns.n_step == n_step


def test_other_returns_name_other_folders():
    own = {"learner.custom_loss": "tests.toy_parts:halved_loss"}
    variants = [{}, own, own | {"returns.trace": "peng"}, {"returns.trace": "off"}]
    variants += [{"returns.n_step": n} for n in (1, 3, 6)]
    assert len({folder_name("pong", each) for each in variants}) == len(variants)


def test_the_default_preset_starts_from_a_policy_of_the_first_release(tmp_path):
    old, flags = FORMATS / "1-atari" / "run", {"frames": 128, "inline": True, "evaluate": False}
    apex_dqn.train("breakout", init_from=old, run_dir=tmp_path, **flags)
    before, after = (read_config(each / "config.toml").network for each in (old, tmp_path))
    assert (after.kind, after.channels) == (before.kind, before.channels)


def test_a_setting_without_effect_is_pointed_out(tmp_path, capsys):
    train(tmp_path, settings={"network.atoms": 9}, frames=8, evaluate=False)
    assert "network.atoms has no effect, since network.head is scalar" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *(("False", False), ("TRUE", True), ("None", None), (".5", 0.5), ("-1e-4", -1e-4)),
        *(("(4,4)", (4, 4)), ("[4, 4]", [4, 4]), ("[(0, 1), None]", [(0, 1), None])),
        *(("{'a': True}", {"a": True}), ("{1: -2.}", {1: -2.0}), ("[SF,FG]", ["SF", "FG"])),
        *(("4x4", "4x4"), ("none", "none"), ("'False'", "False"), ("inf", float("inf"))),
        *(("2024-01-31", "2024-01-31"), ("1.000", 1.0), ("a, b", "a, b")),
    ],
)
def test_an_argument_arrives_as_typed_also_after_it_was_stored(tmp_path, text, value):
    (file := tmp_path / "c.toml").write_text(to_toml(config := typed(f"env.args.x={text}")))
    from_json = Config.model_validate_json(config.model_dump_json())
    assert {repr(c.env.args["x"]) for c in (config, read_config(file), from_json)} == {repr(value)}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("budget.frames=1.000", "1.000 is ambiguous.* write 1000"),
        ("replay.capacity=100,000", "ambiguous"),
        ("env.games=2.000", "ambiguous"),
        ("env.args.x=0,5", "ambiguous"),
        ("env.args.x=(4,4", "cannot read the value"),
        ("lr=1", "did you mean 'learner.learning_rate'"),
        ("learner.lr=1", "did you mean 'learner.learning_rate'"),
        ("gamma=1", "did you mean 'returns.gamma'"),
        ("learner.n_step=1", "did you mean 'returns.n_step'"),
        ("buffer_size=1", "did you mean 'replay.capacity'"),
        ("zzz=1", "`apex config` lists them"),
        ("env.mode=1", "env.mode is for Atari games"),
    ],
)
def test_what_cannot_be_read_one_way_is_refused(assignment, message):
    with pytest.raises(apex_dqn.UsageError, match=message):
        typed(assignment)


def test_a_count_in_a_file_or_a_flag_is_read_the_same_way(tmp_path):
    (file := tmp_path / "c.toml").write_text("budget.frames = 1.000")
    for arguments in ({"frames": "1.000"}, {"config": file}):
        with pytest.raises(apex_dqn.UsageError, match="ambiguous"):
            apex_dqn.configure("pong", **arguments)
    for text in ("1.000.000", "1,000,000", "1 000 000", "1E6", ".001B"):
        assert apex_dqn.configure("pong", frames=text).budget.frames == 10**6


def test_apex_config_takes_every_flag_of_apex_train(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    train_help, config_help = (run(name, "--help") for name in ("train", "config"))
    assert train_help.partition("Options:")[2] == config_help.partition("Options:")[2] != ""
    shown = tomllib.loads(run("config", "--seed=4", "--frames=2k", "--inline", "--no-eval"))
    assert (shown["seed"], shown["budget"]["frames"]) == (4, 2000)
    assert (shown["placement"]["inline"], shown["placement"]["evaluate"]) == (True, False)
    stored = tomllib.loads(run("config", f"--run-dir={FORMATS / '1-atari' / 'run'}"))
    assert stored["env"]["game"] == "breakout"
