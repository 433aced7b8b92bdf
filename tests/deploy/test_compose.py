"""The real stack. `make compose-test` runs this against the engine that `docker` talks to."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.processes import apex, compose_command, free_port, output_of
from tests.support import read_rows, wait_until

pytestmark = [pytest.mark.compose, pytest.mark.timeout(3600)]

ROOT = Path(__file__).parents[2]
USER = os.getuid() or 1234
SETTINGS = """
env.games = 8
replay.learning_starts_steps = 2000
learner.custom_loss = "toy_parts:halved_loss"
eval.final_episodes = 1
placement.metrics_period_s = 1
placement.checkpoint_period_s = 10
"""


@pytest.fixture
def compose(tmp_path):
    """In a copy of the checkout, so that ./runs and any live stack are left alone."""
    skipped = shutil.ignore_patterns(".venv", ".git", "runs", "benchmarks", ".*_cache", ".whl")
    shutil.copytree(ROOT, tmp_path, ignore=skipped, dirs_exist_ok=True)
    shutil.copy(ROOT / "tests" / "toy_parts.py", tmp_path / "experiments")
    (tmp_path / "experiments" / "my settings.toml").write_text(SETTINGS)
    os.chown(tmp_path / "experiments", USER, -1)
    port = str(free_port())

    def run(*arguments, more=""):
        flags = f"pong --config 'experiments/my settings.toml' --run-dir runs/test {more}"
        result = subprocess.run(
            [*compose_command(), "--project-name=apex-dqn-test", *arguments],
            env=os.environ | {"APEX_ARGS": flags, "APEX_TENSORBOARD_PORT": port},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, (result.stdout + result.stderr)[-5000:]
        return result.stdout

    yield run
    print(run("logs", "--tail=30"))
    run("down", "--volumes")


def docker(*arguments):
    return subprocess.check_output(["docker", *arguments], text=True)


def kill_inside(container):
    """As a crash would. After `docker kill`, a container is not restarted."""
    script = "kill -KILL $(</proc/1/task/1/children)"
    docker("exec", "--detach", container, "entrypoint", "bash", "-c", script)


def test_the_stack_trains_heals_scales_and_resumes(compose, tmp_path):
    folder = tmp_path / "runs" / "test"

    def read_status():
        return json.loads((folder / "status.json").read_text())

    def advances(condition=lambda row: True):
        def reaches(wanted):
            return wait_until(lambda: wanted(row := read_status()) and row, seconds=300)

        row = reaches(lambda row: row["state"] == "running" and condition(row))
        return reaches(lambda now: all(now[n] > row[n] + 50 for n in ("frames", "updates")))

    compose("up", "--build", "--wait")
    row = advances(lambda row: row["actors"] == 2)
    assert compose("logs", "--no-log-prefix", "launcher").startswith("Device: cpu.")
    containers = json.loads(docker("inspect", *compose("ps", "--quiet").split()))
    hosts = {each["Config"]["Hostname"]: each["Name"] for each in containers}
    places = {role["role"]: hosts.get(role["host"], "") for role in row["roles"]}
    assert "worker" in places["actor"]
    assert "worker" not in places["learner"]
    for each in containers:
        processes = docker("top", each["Id"], "-o", "uid,pid,comm").splitlines()[1:]
        servers = [line for line in processes if line.split()[0] != "0" or "tini" in line]
        assert {line.split()[0] for line in servers} == {str(USER)}
    assert {path.stat().st_uid for path in tmp_path.glob("runs/**/*.jsonl")} == {USER}

    wait_until(lambda: any(folder.glob("checkpoints/*/manifest.json")))
    kill_inside(compose("ps", "--quiet", "shard-1").strip())
    row = advances(lambda row: row["restarts"] and row["shards_serving"] == 2)
    kill_inside(compose("ps", "--quiet", "worker").split()[0])
    advances(lambda now: now["restarts"] > row["restarts"] and now["actors"] == 2)
    compose("up", "--detach", "--scale", "worker=3")
    advances(lambda row: row["actors"] == 3)
    output_of(apex("scale", folder, "--actors=1"))
    advances(lambda row: row["actors"] == 1)

    started = json.loads((folder / "run.json").read_text())["starts"]
    kill_inside(compose("ps", "--quiet", "head").strip())
    wait_until(lambda: not compose("ps", "--quiet", "--status=running", "launcher").strip())
    compose("up", "--detach", "--scale", "worker=3")
    wait_until(lambda: json.loads((folder / "run.json").read_text())["starts"] != started, 300)
    advances(lambda row: row["actors"] == 3)

    compose("down")
    stopped, rows = read_status(), read_rows(folder / "metrics.jsonl")
    assert stopped["state"] == "preempted"
    compose("up", "--wait", more=(budget := f"--frames {stopped['frames'] + 20_000}"))
    wait_until(lambda: read_status()["state"] == "finished", seconds=300)
    resumed = read_rows(folder / "metrics.jsonl")[len(rows)]
    assert (resumed["frames"], resumed["replay_size"]) == (
        stopped["frames"],
        stopped["replay_size"],
    )
    launcher = compose("ps", "--all", "--quiet", "launcher", more=budget).strip()
    assert docker("wait", launcher) == "0\n"
    assert docker("inspect", "-f", "{{.State.Status}} {{.RestartCount}}", launcher) == "exited 0\n"
