"""Lets all the actors of a machine share one download of each version of the weights."""

import contextlib
import fcntl
import os
import shutil
import time
from pathlib import Path

from apex_core.weights.store import NO_VERSION, Version, Weights, WeightStore

_ASK_PERIOD_S = 0.05


class NodeWeights:
    """A folder with a file named for its version. Whoever gets the lock asks the store for more.

    Nobody waits for the lock: the others go on with what is there.
    """

    def __init__(self, store: WeightStore, folder: Path) -> None:
        self._store, self._folder = store, folder

    def publish(self, weights: Weights) -> None:
        self._store.publish(weights)

    def fetch_newer(self, than: Version) -> Weights | None:
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            self._download()
        with contextlib.suppress(FileNotFoundError):  # A newer one has just taken its place.
            if (version := self._newest()) > than:
                return Weights(version, self._file(version).read_bytes())
        return None

    def clear(self) -> None:
        """Frees this machine's copy only."""
        shutil.rmtree(self._folder, ignore_errors=True)

    def _download(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with (self._folder / "lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held, asked = self._newest(), os.fstat(lock.fileno()).st_mtime
            if held != NO_VERSION and 0 <= time.time() - asked < _ASK_PERIOD_S:
                return
            os.utime(lock.fileno())
            if weights := self._store.fetch_newer(held):
                (partial := self._folder / "partial").write_bytes(weights.policy)
                partial.rename(self._file(weights.version))
                self._file(held).unlink(missing_ok=True)

    def _newest(self) -> Version:
        names = (path.stem.split("-") for path in self._folder.glob("*.weights"))
        return max((Version(*map(int, name)) for name in names), default=NO_VERSION)

    def _file(self, version: Version) -> Path:
        return self._folder / f"{version.incarnation}-{version.update}.weights"
