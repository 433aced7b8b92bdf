"""The whole system in real processes, started by the real command."""

import json
import os
import pty
import signal
import time

import psutil
import pytest
import redis

from apex_dqn import UsageError
from apex_dqn.run import scaling, status
from tests.processes import (
    MATCH,
    apex,
    apex_train,
    assert_all_end,
    family_of,
    output_of,
    wait_for,
    wait_for_updates,
)
from tests.support import read_rows, wait_until

pytestmark = pytest.mark.ray


def test_a_toy_task_is_learned_through_ray_grpc_and_redis(tmp_path, redis_url):
    with (
        apex("replay-server", "--listen", "127.0.0.1:0") as first,
        apex("replay-server", "--listen", "127.0.0.1:0") as second,
    ):
        replay = [f"--replay={server.stdout.readline().split()[-1]}" for server in (first, second)]
        goal = "--until-score", 19.5, "--minutes", 3
        printed = output_of(apex_train(MATCH, tmp_path, "--redis", redis_url, *replay, *goal))
        first.terminate()
        assert first.wait() == 0

    scores = json.loads(output_of(apex("eval", tmp_path, "--json", "--allow-import")))
    assert scores["mean"] > 19
    assert json.loads(output_of(apex("status", tmp_path, "--json")))["state"] == "finished"
    client = redis.Redis.from_url(redis_url)
    assert client.info("commandstats")["cmdstat_hset"]["calls"] > 1
    assert client.keys() == []
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for secret in (b"s3cret", b"t0ken"):
        assert secret not in written + printed.encode()


def test_a_run_keeps_to_loopback_outlasts_its_launcher_and_saves_on_signals(tmp_path):
    log = tmp_path / ".updates"
    counting = "learner.custom_loss=tests.toy_parts:counted_loss", f"learner.loss_args.log={log}"
    flags = "--actors=2", *(f"--set={each}" for each in counting)
    with apex_train("CartPole-v1", tmp_path, *flags) as launcher:
        roles = wait_for_updates(launcher, tmp_path, 200)["roles"]
        family = psutil.Process(launcher.pid).children(recursive=True)
        names = sorted(role["role"] for role in roles)
        assert names == ["actor", "actor", "evaluator", "learner", "shard", "shard"]
        assert len({role["pid"] for role in roles} & {process.pid for process in family}) == 6
        processes = [psutil.Process(launcher.pid), *family]
        sockets = [socket for process in processes for socket in process.net_connections()]
        addresses = {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
        assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}

        # The roles work on without the launcher, and none is taken for frozen afterwards.
        launcher.send_signal(signal.SIGSTOP)
        time.sleep(2)
        paused, lines = status.read(tmp_path), len(log.read_text())
        wait_until(lambda: len(log.read_text()) > lines + 100)
        launcher.send_signal(signal.SIGCONT)
        row = wait_for(launcher, tmp_path, lambda row: row["wall_s"] > paused["wall_s"] + 5)
        assert row["restarts"] == 0

        os.killpg(launcher.pid, signal.SIGINT)  # As a terminal does.
        assert launcher.wait() == 130, launcher.stderr.read()
    assert_all_end(family)
    stopped, rows = status.read(tmp_path), len(read_rows(tmp_path / "metrics.jsonl"))
    assert stopped["state"] == "interrupted"
    assert stopped["samples"] / stopped["steps"] == pytest.approx(1, rel=0.2)

    terminal, its_end = pty.openpty()
    with apex(
        "train", "--run-dir", tmp_path, "--actors=1", "--no-eval", stdout=its_end
    ) as launcher:
        wait_for_updates(launcher, tmp_path, stopped["updates"] + 10)
        family = psutil.Process(launcher.pid).children(recursive=True)
        for end in (terminal, its_end):
            os.close(end)
        os.killpg(launcher.pid, signal.SIGHUP)
        assert launcher.wait() == 75, launcher.stderr.read()
    assert_all_end(family)
    assert status.read(tmp_path)["state"] == "preempted"
    resumed = read_rows(tmp_path / "metrics.jsonl")[rows]
    for name in ("frames", "updates", "replay_size"):
        assert resumed[name] >= stopped[name] > 0


def test_neither_scaling_nor_sigterm_to_every_process_loses_a_step(tmp_path):
    arguments = "--actors=1", "--frames=off", "--no-eval", "--set=replay.capacity=1M"
    with apex_train(MATCH, tmp_path, *arguments) as launcher:
        wait_for_updates(launcher, tmp_path, 50)
        ladder = {row["epsilon"] for row in read_rows(tmp_path / "episodes.jsonl")}
        with pytest.raises(UsageError, match="17 actors cannot share 16 games"):
            scaling.scale(tmp_path, 17)
        # Nor does the loss of the board, with all that the launcher has not collected from it.
        launcher.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        next(each for each in family_of(launcher) if "ray::Board" in each.cmdline()[0]).kill()
        launcher.send_signal(signal.SIGCONT)
        for count in (3, 2):
            output_of(apex("scale", tmp_path, "--actors", count))
            row = wait_for(launcher, tmp_path, lambda row, count=count: row["actors"] == count)
            wait_for_updates(launcher, tmp_path, row["updates"] + 400)
            games = read_rows(tmp_path / "episodes.jsonl")
            assert {game["epsilon"] for game in games if game["frames"] > row["frames"]} == ladder
        for process in (*(family := family_of(launcher)), launcher):  # As a scheduler does.
            process.terminate()
        assert launcher.wait() == 75, launcher.stderr.read()
    assert_all_end(family)
    row = status.read(tmp_path)
    saved = json.loads(max(tmp_path.glob("checkpoints/*/manifest.json")).read_text())["metrics"]
    assert saved["replay_size"] == saved["steps"] == row["steps"]
    assert (len(ladder), row["restarts"], row["replay_size"]) == (16, 0, row["steps"])
    with pytest.raises(UsageError, match="its state is preempted"):
        scaling.scale(tmp_path, 2)
