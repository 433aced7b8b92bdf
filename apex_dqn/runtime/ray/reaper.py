"""Ends a private Ray's processes, frozen ones too, and removes its folder if the launcher dies."""

import contextlib
import select
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

_SCAN_PERIOD_S = 1
_STARTING_S = 15


@contextlib.contextmanager
def reaper(folder: Path) -> Iterator[None]:
    """To be entered before the folder is made, so that there is no moment without it."""
    command = [sys.executable, "-P", __file__, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def processes_of_ray(folder: Path) -> set[psutil.Process]:
    """Ray's own processes are given paths in its folder, and the workers descend from them."""
    found = psutil.process_iter(["cmdline"])
    return with_descendants(p for p in found if f"{folder}/" in " ".join(p.info["cmdline"] or ()))


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in with_descendants(processes):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def with_descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    """psutil remembers when each was started, and so spares a stranger that inherits its id."""
    family = {process for process in processes if process.is_running()}
    pids = {process.pid for process in family}
    for process in psutil.process_iter(["ppid"]) if family else ():
        if process.info["ppid"] in pids:
            family.add(process)
            pids.add(process.pid)
    return family


def _watch(folder: Path) -> None:
    processes, began = set[psutil.Process](), time.monotonic()
    # The pipe becomes readable when the launcher's end closes. By then Ray's head has died with
    # the launcher, and its workers can no longer be told from strangers.
    while not select.select([sys.stdin], [], [], _SCAN_PERIOD_S)[0]:
        # Reading every command line is costly. Ray has started all its own by then.
        is_new = time.monotonic() < began + _STARTING_S
        processes = with_descendants(processes) | (processes_of_ray(folder) if is_new else set())
    kill_all(processes)
    while late := processes_of_ray(folder):  # Those that were just being started.
        kill_all(late)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _watch(Path(sys.argv[1]))
