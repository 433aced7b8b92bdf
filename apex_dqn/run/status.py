"""`status.json`: the newest metrics row, with the run's state and its roles."""

import json
import os
import socket
import time
from pathlib import Path
from typing import Any

import psutil

from apex_core.errors import UsageError
from apex_core.system.files import write_json
from apex_dqn.run.folder import RunFolder

_LIVE_STATES = ("starting", "running", "evaluating")
_SILENCE_S = 600  # After this, a launcher on another host is taken to be dead.


def write(folder: RunFolder, row: dict[str, Any], state: str, roles: list[dict[str, Any]]) -> None:
    launcher = {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
    contents = row | {"state": state, "roles": roles, "launcher": launcher}
    write_json(folder.status, contents, durable=False)


def read(folder: Path) -> dict[str, Any]:
    """A live state becomes `killed` if the launcher is gone."""
    file = RunFolder(folder).status
    try:
        status: dict[str, Any] = json.loads(file.read_text())
    except (OSError, ValueError):
        raise UsageError(f"{folder} is not a run folder: it has no readable {file.name}") from None
    last = status["launcher"]
    if last["host"] == socket.gethostname():
        alive = psutil.pid_exists(last["pid"])
    else:
        alive = time.time() - last["time"] < _SILENCE_S
    if status["state"] in _LIVE_STATES and not alive:
        status["state"] = "killed"
    return status
