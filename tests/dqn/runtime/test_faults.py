"""Roles and servers that are killed, frozen or broken, in real processes."""

import json
import os
import signal
import time

import psutil
import pytest

from apex_core.weights.redis_store import RedisServer, RedisWeightStore
from apex_core.weights.store import NO_VERSION
from apex_dqn.run import status
from tests.processes import (
    MATCH,
    RedisProcess,
    apex,
    apex_train,
    assert_all_end,
    family_of,
    free_port,
    output_of,
    roles_of,
    wait_for,
    wait_for_updates,
)
from tests.support import read_rows, wait_until

pytestmark = pytest.mark.ray

EVERY_SECOND = "--set=placement.checkpoint_period_s=1"


def pids_of(row):
    return {name: role["pid"] for name, role in roles_of(row).items()}


def wait_for_checkpoint(folder, condition):
    def reached():
        for manifest in folder.glob("checkpoints/*/manifest.json"):
            try:
                if condition(metrics := json.loads(manifest.read_text())["metrics"]):
                    return metrics
            except FileNotFoundError:
                pass
        return None

    return wait_until(reached)


def test_killed_and_frozen_roles_are_replaced_while_the_others_live(tmp_path):
    with apex_train(MATCH, tmp_path, "--actors=2", "--frames=off", EVERY_SECOND) as launcher:

        def strike(victims):
            before = pids_of(wait_for(launcher, tmp_path, lambda row: True))
            processes = [psutil.Process(before[name]) for name in victims]
            for name, fault in victims.items():
                os.kill(before[name], fault)

            def are_replaced(row):
                new = pids_of(row)
                return row["shards_serving"] == 2 and all(new[n] != before[n] for n in victims)

            row = wait_for(launcher, tmp_path, are_replaced)
            row = wait_for_updates(launcher, tmp_path, row["updates"] + 200)
            assert {name for name, pid in pids_of(row).items() if pid != before[name]} == {*victims}
            assert_all_end(processes)
            return row

        saved = wait_for_checkpoint(tmp_path, lambda metrics: metrics["updates"] > 300)
        row = strike({("learner", 0): signal.SIGKILL})
        assert row["updates"] - row["lost_updates"] >= saved["updates"] + 200

        # Actor 1 has the greediest slot, so its games show that its successor plays that slot.
        epsilons = {episode["epsilon"] for episode in read_rows(tmp_path / "episodes.jsonl")}
        row = strike({("actor", 1): signal.SIGSTOP, ("evaluator", 0): signal.SIGSTOP})
        wait_for(launcher, tmp_path, lambda now: (now["score_frames"] or 0) > row["frames"])
        row = strike({("actor", 0): signal.SIGKILL, ("shard", 1): signal.SIGKILL})
        row = wait_for_updates(launcher, tmp_path, row["updates"] + 1000)
        launcher.terminate()
        assert launcher.wait() == 75

    later = [
        e for e in read_rows(tmp_path / "episodes.jsonl") if e["frames"] > row["frames"] - 9000
    ]
    assert {e["epsilon"] for e in later} | {0.001} == epsilons | {0.001}
    rows = read_rows(tmp_path / "metrics.jsonl")
    assert rows[-1]["restarts"] == 5
    assert "Actor 0 died" in (tmp_path / "logs" / "train.log").read_text()
    assert json.loads((tmp_path / "run.json").read_text())["incarnations"] == 6
    for name in ("frames", "updates"):
        assert [row[name] for row in rows] == sorted(row[name] for row in rows)
    assert rows[-1]["samples"] / rows[-1]["steps"] == pytest.approx(1, rel=0.1)


def test_training_goes_on_without_a_frozen_shard_which_returns_with_its_snapshot(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with (
        apex("replay-server", "--listen", address) as victim,
        apex("replay-server", "--listen", "127.0.0.1:0") as other,
    ):
        replay = [f"--replay={server.stdout.readline().split()[-1]}" for server in (victim, other)]
        arguments = *replay, "--no-eval", "--frames=off", "--set=replay.capacity=1M", EVERY_SECOND
        with apex_train(MATCH, tmp_path, *arguments) as launcher:
            saved = wait_for_checkpoint(tmp_path, lambda metrics: metrics["replay_size"] > 10_000)
            victim.send_signal(signal.SIGSTOP)
            row = wait_for(launcher, tmp_path, lambda row: row["shards_serving"] == 1)
            wait_for_updates(launcher, tmp_path, row["updates"] + 300)
            # Checkpoints from meanwhile must carry the missing shard's snapshot forward.
            wait_for_checkpoint(tmp_path, lambda metrics: metrics["updates"] > row["updates"] + 600)

            victim.kill()
            victim.wait()
            with apex("replay-server", "--listen", address):
                row = wait_for(launcher, tmp_path, lambda row: row["shards_serving"] == 2)
                alone = [
                    r for r in read_rows(tmp_path / "metrics.jsonl") if r["shards_serving"] == 1
                ]
                gained = row["replay_size"] - alone[-1]["replay_size"]
                assert gained > 0.4 * saved["replay_size"]
                assert roles_of(row)["shard", 0]["restarts"] == 1
                row = wait_for_updates(launcher, tmp_path, row["updates"] + 100)
                assert row["restarts"] == 1


def test_redis_may_restart_empty_but_not_stay_away(tmp_path):
    with RedisProcess() as server:
        arguments = "--no-eval", "--frames=off", "--set=placement.outage_timeout_s=8"
        with apex_train(MATCH, tmp_path, "--redis", server.url, *arguments) as launcher:
            wait_for_updates(launcher, tmp_path, 100)
            server.kill()
            row = wait_for(launcher, tmp_path, lambda row: row["policy_lag_updates"] > 200)
            server.start()
            (key,) = wait_until(RedisServer(server.url).connect().keys)
            store = RedisWeightStore(RedisServer(server.url), key.decode()[9:-8])
            assert store.fetch_newer(NO_VERSION).version.update >= row["updates"] - 10
            row = wait_for(launcher, tmp_path, lambda row: row["policy_lag_updates"] < 200)
            assert row["restarts"] == 0

            server.process.send_signal(signal.SIGSTOP)
            printed = "".join(launcher.communicate())
    assert launcher.returncode == 1
    assert "the weight store has been down for 8 s: Redis" in printed
    last = status.read(tmp_path)
    assert last["restarts"] == 0
    assert wait_for_checkpoint(tmp_path, lambda metrics: metrics["frames"] == last["frames"])


def test_everything_is_killed_in_mid_checkpoint_and_resumes_on_other_counts(tmp_path):
    arguments = (
        "--no-eval",
        "--set=replay.capacity=1M",
        "--set=eval.final_episodes=99999",
        EVERY_SECOND,
    )
    with apex_train(MATCH, tmp_path, "--frames=off", *arguments) as launcher:
        wait_for_checkpoint(tmp_path, lambda metrics: metrics["updates"] > 100)
        shard = pids_of(status.read(tmp_path))["shard", 1]
        family = family_of(launcher)

        def unfinished():
            folders = tmp_path.glob("checkpoints/*")
            return any(not (folder / "manifest.json").exists() for folder in folders)

        while True:
            while not unfinished():
                time.sleep(0.001)
            launcher.send_signal(signal.SIGSTOP)
            if unfinished():
                break
            launcher.send_signal(signal.SIGCONT)
        os.kill(shard, signal.SIGSTOP)
    assert_all_end(family)  # The frozen one too.
    assert status.read(tmp_path)["state"] == "killed"

    manifest = max(tmp_path.glob("checkpoints/*/manifest.json"))
    saved = json.loads(manifest.read_text())["metrics"]
    more = "--frames", saved["frames"] + 5000, "--actors=3", "--shards=3"
    with apex_train(MATCH, tmp_path, *arguments[1:], *more) as launcher:
        wait_until(lambda: launcher.poll() or status.read(tmp_path)["state"] == "evaluating")
        launcher.terminate()  # Ray has gone by now, and must have left the handler in place.
        assert f"Resuming at {saved['frames']:,}" in launcher.communicate()[0]
    assert (launcher.returncode, status.read(tmp_path)["state"]) == (75, "preempted")
    rows = read_rows(tmp_path / "metrics.jsonl")
    resumed = rows[rows.index(saved) + 1]
    assert [resumed[name] for name in ("frames", "updates")] == [saved["frames"], saved["updates"]]
    assert resumed["replay_size"] >= saved["replay_size"]
    assert [row["frames"] for row in rows] == sorted(row["frames"] for row in rows)
    assert rows[-1]["samples"] - saved["samples"] <= rows[-1]["steps"] - saved["steps"]
    assert not unfinished()


@pytest.mark.parametrize(
    ("game", "setting", "message"),
    [
        ("Breaks-raising", "seed=0", "actor 0 failed: ArithmeticError: the toy broke (given up"),
        ("Match", "learner.custom_loss=tests.toy_parts:exploding_loss", "learner failed: training"),
    ],
)
def test_a_role_that_cannot_go_on_is_named_with_its_error(tmp_path, game, setting, message):
    arguments = "--actors=1", "--shards=1", "--no-eval", "--set", setting
    command = apex_train(f"tests.toy_envs:{game}-v0", tmp_path, *arguments)
    last_line = output_of(command, exit_code=1).splitlines()[-1]
    assert message in last_line
    assert "raising" not in game or last_line.endswith("toy_envs.py, line 12")
    assert status.read(tmp_path)["state"] == "failed"
    assert "raising" not in game or "toy_envs.py" in (tmp_path / "logs" / "train.log").read_text()


def test_a_game_that_hangs_is_noticed_and_does_not_hold_up_a_stop(tmp_path):
    arguments = "--actors=1", "--shards=1", "--no-eval", "--set=placement.stall_timeout_s=4"
    with apex_train("tests.toy_envs:Breaks-hanging-v0", tmp_path, *arguments) as launcher:
        wait_for(launcher, tmp_path, lambda row: roles_of(row)["actor", 0]["restarts"])
        launcher.terminate()
        assert "Actor 0 made no progress in 4 s" in launcher.communicate()[0]
    assert launcher.returncode == 75
