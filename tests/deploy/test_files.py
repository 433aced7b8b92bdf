"""The deployment files, read by the tools that know their formats."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import kubernetes_validate
import ray
import typer.main
import yaml

from apex_dqn import cli
from tests.processes import compose_command, require

ROOT = Path(__file__).parents[2]


def parse_train(words):
    command = typer.main.get_command(cli.app).commands["train"]
    return command.make_context("train", words[words.index("train") + 1 :]).params


def compose_services(*overrides, arguments=""):
    files = [f"--file={name}" for name in ("docker-compose.yml", *overrides)]
    printed = subprocess.check_output(
        [*compose_command(), *files, "config", "--format=json"],
        cwd=ROOT,
        env=os.environ | {"APEX_ARGS": arguments},
    )
    return json.loads(printed)["services"]


def test_compose_publishes_only_tensorboard_and_stops_the_launcher_first():
    services = compose_services()
    assert all(service["healthcheck"]["test"] for service in services.values())
    ports = [(n, port["host_ip"]) for n in services for port in services[n].get("ports", [])]
    assert ports == [("tensorboard", "127.0.0.1")]
    launcher = services["launcher"]
    assert set(launcher["depends_on"]) == set(services) - {"launcher", "tensorboard"}
    flags = parse_train(launcher["entrypoint"] + launcher["command"])
    assert (flags["game"], flags["device"], len(flags["replay"])) == ("pong", "cpu", 2)


def test_the_gpu_override_forces_cuda():
    services = compose_services("deploy/compose.gpu.yml", arguments="--config 'a b' --device cpu")
    (device,) = services["head"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]
    flags = parse_train(services["launcher"]["entrypoint"] + services["launcher"]["command"])
    assert (str(flags["config"]), flags["device"]) == ("a b", "cuda")


def test_the_ray_jobs_pods_fit_the_kubernetes_schemas():
    claim, job = yaml.safe_load_all((ROOT / "deploy" / "rayjob.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", **group["template"]} for group in groups]
    for resource in (claim, *pods):
        kubernetes_validate.validate(resource, "1.34", strict=True)
    assert parse_train(shlex.split(job["spec"]["entrypoint"]))["ray"] == "auto"
    assert cluster["rayVersion"] == ray.__version__


def test_the_scripts_pass_shellcheck():
    scripts = [ROOT / "deploy" / "entrypoint", *ROOT.glob("deploy/*.sbatch"), ROOT / ".ci" / "run"]
    result = subprocess.run([require("shellcheck"), *scripts], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
