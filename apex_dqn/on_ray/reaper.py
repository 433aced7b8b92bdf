"""Clears up a private Ray if the launcher is killed. Two of its agents would stay for a minute."""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil


@contextlib.contextmanager
def reaper(folder: Path, processes: Iterable[psutil.Process]) -> Iterator[None]:
    command = [sys.executable, "-m", __name__, str(folder), *(str(p.pid) for p in processes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def _watch(folder: str, *pids: str) -> None:
    # psutil remembers when each was started, and so spares a stranger that inherits its id.
    processes = [process for process in psutil.process_iter() if str(process.pid) in pids]
    sys.stdin.read()  # Returns when the launcher's end of the pipe closes.
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _watch(*sys.argv[1:])
