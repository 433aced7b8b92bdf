"""Ends a private Ray's processes, frozen ones too, if the launcher is killed."""

import contextlib
import select
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

_LOOK_PERIOD_S = 1


@contextlib.contextmanager
def reaper(folder: Path, processes: Iterable[psutil.Process]) -> Iterator[None]:
    command = [sys.executable, "-m", __name__, str(folder), *(str(p.pid) for p in processes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in with_descendants(processes):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def with_descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    """psutil remembers when each was started, and so spares a stranger that inherits its id."""
    family = {process for process in processes if process.is_running()}
    pids = {process.pid for process in family}
    for process in psutil.process_iter(["ppid"]):
        if process.info["ppid"] in pids:
            family.add(process)
            pids.add(process.pid)
    return family


def _watch(folder: str, *pids: str) -> None:
    processes = {process for process in psutil.process_iter() if str(process.pid) in pids}
    # The pipe becomes readable when the launcher's end closes. By then Ray's head has died with
    # the launcher, and its workers can no longer be told from strangers.
    while not select.select([sys.stdin], [], [], _LOOK_PERIOD_S)[0]:
        processes = with_descendants(processes)
    kill_all(processes)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _watch(*sys.argv[1:])
