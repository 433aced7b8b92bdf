"""The whole system in real processes, started by the real command."""

import json
import os
import signal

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
    output_of,
    wait_for,
    wait_for_updates,
)
from tests.support import read_rows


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


def test_a_run_keeps_to_loopback_saves_on_ctrl_c_and_resumes(tmp_path):
    with apex_train("CartPole-v1", tmp_path, "--actors", 2) as launcher:
        roles = wait_for_updates(launcher, tmp_path, 800)["roles"]
        family = psutil.Process(launcher.pid).children(recursive=True)
        names = sorted(role["role"] for role in roles)
        assert names == ["actor", "actor", "evaluator", "learner", "shard", "shard"]
        assert len({role["pid"] for role in roles} & {process.pid for process in family}) == 6
        processes = [psutil.Process(launcher.pid), *family]
        sockets = [socket for process in processes for socket in process.net_connections()]
        addresses = {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
        assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}

        os.killpg(launcher.pid, signal.SIGINT)  # As a terminal does.
        assert launcher.wait() == 130, launcher.stderr.read()
    assert_all_end(family)
    stopped, rows = status.read(tmp_path), len(read_rows(tmp_path / "metrics.jsonl"))
    assert stopped["state"] == "interrupted"
    assert stopped["samples"] / stopped["steps"] == pytest.approx(1, rel=0.2)

    with apex_train("CartPole-v1", tmp_path, "--actors", 2) as launcher:
        wait_for_updates(launcher, tmp_path, stopped["updates"] + 10)
        family = psutil.Process(launcher.pid).children(recursive=True)
    assert_all_end(family)  # After SIGKILL too.
    assert status.read(tmp_path)["state"] == "killed"
    resumed = read_rows(tmp_path / "metrics.jsonl")[rows]
    for name in ("frames", "updates", "replay_size"):
        assert resumed[name] >= stopped[name] > 0


def test_an_atari_actor_computes_on_one_thread(tmp_path):
    arguments = "--actors=1", "--no-eval", "--samples-per-insert=0.05", "--set=env.games=8"
    with apex_train("pong", tmp_path, *arguments) as launcher:
        roles = wait_for_updates(launcher, tmp_path, 2)["roles"]
        (actor,) = (psutil.Process(role["pid"]) for role in roles if role["role"] == "actor")

        def cpu_seconds():
            return {thread.id: thread.user_time + thread.system_time for thread in actor.threads()}

        before = cpu_seconds()
        wait_for_updates(launcher, tmp_path, 30)
        used = sorted(seconds - before.get(id_, 0) for id_, seconds in cpu_seconds().items())
        launcher.terminate()
        assert launcher.wait() == 75
    assert used[-2] < 0.1 * used[-1]
    assert status.read(tmp_path)["state"] == "preempted"


def test_scale_deals_every_slot_again_and_loses_no_step(tmp_path):
    arguments = "--actors=1", "--frames=off", "--no-eval", "--set=replay.capacity=1M"
    with apex_train(MATCH, tmp_path, *arguments) as launcher:
        wait_for_updates(launcher, tmp_path, 50)
        ladder = {row["epsilon"] for row in read_rows(tmp_path / "episodes.jsonl")}
        with pytest.raises(UsageError, match="17 actors cannot share 16 games"):
            scaling.scale(tmp_path, 17)
        for count in (3, 2):
            output_of(apex("scale", tmp_path, "--actors", count))
            row = wait_for(launcher, tmp_path, lambda row, count=count: row["actors"] == count)
            wait_for_updates(launcher, tmp_path, row["updates"] + 400)
            games = read_rows(tmp_path / "episodes.jsonl")
            assert {game["epsilon"] for game in games if game["frames"] > row["frames"]} == ladder
        launcher.terminate()
        assert launcher.wait() == 75
    row = status.read(tmp_path)
    assert (len(ladder), row["restarts"], row["replay_size"]) == (16, 0, row["steps"])
    with pytest.raises(UsageError, match="its state is preempted"):
        scaling.scale(tmp_path, 2)
