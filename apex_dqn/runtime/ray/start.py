"""Starts a private Ray that listens on loopback only and connects to nothing else, or joins one.

Ray reads some of these settings when it is imported, so this module imports it late, and must be
entered before `cluster` is imported.
"""

import contextlib
import logging
import os
import secrets
import shutil
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from apex_core.errors import UsageError
from apex_core.system.cpus import usable_cpus
from apex_dqn.preflight.resources import OBJECT_STORE_BYTES
from apex_dqn.runtime.ray.reaper import kill_all, reaper, with_descendants

QUIET_RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
ROLE_FRIENDLY = {
    "RAY_worker_niceness": "0",  # At its default of 15, actors could not yield to the learner.
    "OPENBLAS_NUM_THREADS": "1",
}
REAL_HOME = "APEX_HOME"
_PRIVATE = ROLE_FRIENDLY | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps Ray on loopback, on Linux too.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Ray keeps the first token that a process sees.
}


@contextlib.contextmanager
def running_ray(
    address: str | None, logs: Path, modules: Sequence[str] = (), cpus: int | None = None
) -> Iterator[None]:
    """`modules` are files and folders of Python that a cluster's other nodes may not have."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_environment(QUIET_RAY | ({} if address else _PRIVATE)))
        import ray

        if ray.is_initialized():
            raise UsageError("Ray is already running in this process; call ray.shutdown() first")
        if address:
            stack.callback(ray.shutdown)
            try:
                _init(
                    address=address, runtime_env={"py_modules": list(modules)} if modules else None
                )
            except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
                hint = "this machine must be one of its nodes"
                raise UsageError(f"cannot join Ray at {address} ({hint}): {error}") from error
        else:
            # In /tmp, since Ray's socket paths must stay under 108 bytes.
            temporary = tempfile.TemporaryDirectory("", "apex-", "/tmp", ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(temporary))
            stack.callback(_keep_logs, folder, logs)
            stack.callback(ray.shutdown)
            callers = set(psutil.Process().children(recursive=True))
            with _immune_children():
                _start_private(folder, cpus)
                rays = set(psutil.Process().children(recursive=True)) - callers
                stack.enter_context(reaper(folder, rays))
            stack.callback(_shut_down, rays)
        yield


def free_resources(address: str, logs: Path) -> dict[str, float]:
    with running_ray(address, logs):
        import ray

        return dict(ray.available_resources())


def _shut_down(processes: set[psutil.Process]) -> None:
    import ray

    family = with_descendants(processes)
    # Left with its node, Ray would send each process SIGTERM, and wait a second for it in vain.
    node, ray._private.worker._global_node = ray._private.worker._global_node, None
    ray.shutdown()
    kill_all(family)
    if node is not None:
        node.kill_all_processes(check_alive=False)  # Collects their exit codes.


@contextlib.contextmanager
def _immune_children() -> Iterator[None]:
    """Schedulers send SIGTERM to every process of a job. Ray's must live until the run is saved."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def private_home(folder: Path) -> dict[str, str]:
    """Without this file in its home, a Ray head asks three cloud metadata addresses where it is."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": str(folder), REAL_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}


def _start_private(folder: Path, cpus: int | None) -> None:
    from ray._private import ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise UsageError(
            "Ray was imported before training began, and would listen on every interface; "
            "import it later, or set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0"
        )
    with _environment(private_home(folder) | {"PYTHONPATH": os.pathsep.join(sys.path)}):
        _init(
            address="local",
            num_cpus=min(usable_cpus(), cpus or usable_cpus()),  # It starts a process for each.
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(folder),
        )


def _init(**options: Any) -> None:
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    ray._private.worker._worker_logs_enabled = False  # Or it prints a paragraph on each fault.
    ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)  # ray.init() put its own in place.


def _keep_logs(folder: Path, logs: Path) -> None:
    """Append what the roles printed to the run's logs, if the disk has room."""
    with contextlib.suppress(OSError), (logs / "roles.log").open("ab") as kept:
        for path in sorted(folder.glob("session_latest/logs/worker-*")):
            with path.open("rb") as file:
                shutil.copyfileobj(file, kept)


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
