"""Writes files so that a kill, a power cut or a full disk leaves the old content."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from apex_core.errors import RunError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """The error from a full disk does not say which file it is about."""
    try:
        yield
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from error


def write_whole(path: Path, data: bytes, durable: bool = True) -> None:
    """A reader finds the old content or the new, never a part. `durable`: after a power cut too."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        if durable:
            sync_folder(path.parent)


def write_json(path: Path, value: Any, durable: bool = True) -> None:
    write_whole(path, json.dumps(value, indent=2).encode() + b"\n", durable)


def sync_folder(path: Path) -> None:
    """Makes the names in it durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
