"""The run folder: the whole record of a run. Whoever holds its lock is its only writer."""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import re
import secrets
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import tomli_w

from apex_core.config import Config
from apex_core.errors import UsageError
from apex_core.policy_file import POLICY_FILE
from apex_dqn.settings import read_config

_PACKAGES = ("apex-dqn", "ale-py", "grpcio", "gymnasium", "numba", "numpy", "ray", "torch")


def default_path(config: Config) -> Path:
    settings = json.dumps(config.learning_settings() | {"seed": None}, sort_keys=True)
    digest = hashlib.sha256(settings.encode()).hexdigest()[:8]
    game = re.sub(r"[^\w.-]", "_", config.env.game)
    return Path("runs", f"{game}-{config.preset}-s{config.seed}-{digest}")


def write_whole(path: Path, data: bytes, durable: bool = True) -> None:
    """A reader finds the old content or the new, never a part. `durable`: after a power cut too."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, value: Any, durable: bool = True) -> None:
    write_whole(path, json.dumps(value, indent=2).encode() + b"\n", durable)


def without_password(url: str) -> str:
    return re.sub(r"password=[^&]*", "", re.sub(r"(://[^:@/]*):.*@", r"\1@", url))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.policy = path / POLICY_FILE
        self.final_eval = path / "final_eval.json"
        self.checkpoints = path / "checkpoints"
        self.logs = path / "logs"
        self._identity = path / "run.json"
        self._saved = path / ".saved"
        self._lock = path / ".lock"

    @contextlib.contextmanager
    def claim(self, config: Config) -> Iterator[None]:
        """Lock the folder for a run with these settings, or refuse and leave it untouched."""
        self._check_same_run(config)
        lock = filelock.FileLock(self._lock, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(f"{self.path} is in use by another `apex train`") from None
        except OSError as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}") from None
        try:
            self._check_same_run(config)  # Another run may have come and gone meanwhile.
            if not self._identity.exists():
                write_json(self._identity, {"id": secrets.token_hex(8), "starts": []})
            self._write_config(config)
            self.logs.mkdir(exist_ok=True)
            yield
        finally:
            lock.release()

    def next_incarnation(self) -> tuple[str, int]:
        """The run's id, and a number that no earlier start has had. It is saved before its use."""
        identity = json.loads(self._identity.read_text())
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        identity["starts"].append({"versions": versions, "commit": _commit()})
        write_json(self._identity, identity)
        return identity["id"], len(identity["starts"])

    def note_checkpoint(self) -> None:
        self._saved.touch()

    def _check_same_run(self, config: Config) -> None:
        if self._saved.exists() and not any(self.checkpoints.glob("*")):
            raise UsageError(
                f"the checkpoints of {self.path} are gone, and starting again would overwrite its "
                "records; choose another --run-dir"
            )
        if not self._identity.exists():
            if any(not entry.name.startswith(".") for entry in self.path.glob("*")):
                raise UsageError(f"{self.path} is not empty, and is not a run folder")
        elif self.config.exists():
            old, new = read_config(self.config).learning_settings(), config.learning_settings()
            if changes := [
                f"{key} {old[key]} -> {new[key]}" for key in new if old[key] != new[key]
            ]:
                raise UsageError(
                    f"{self.path} holds a run with other learning settings ({', '.join(changes)}); "
                    "restore them, or choose another --run-dir"
                )

    def _write_config(self, config: Config) -> None:
        settings = config.model_dump(mode="json")
        settings["placement"]["redis"] = without_password(settings["placement"]["redis"])
        write_whole(self.config, tomli_w.dumps(settings).encode())


def _commit() -> str | None:
    """Known in a checkout, and for a package installed from git."""
    checkout = Path(__file__).parents[1]
    if (checkout / ".git").exists():
        with contextlib.suppress(OSError):
            command = ["git", "-C", str(checkout), "describe", "--always", "--dirty"]
            return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    origin = importlib.metadata.distribution("apex-dqn").read_text("direct_url.json")
    commit: str | None = json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")
    return commit
