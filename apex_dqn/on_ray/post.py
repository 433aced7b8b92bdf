"""A role's place in a run, and the process that fills it for now."""

import contextlib
import enum
import logging
import time
from collections import deque
from collections.abc import Callable, Container
from typing import Any

import psutil
import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from apex_core.errors import RunError, UsageError
from apex_core.replay.protocol import ReplayError
from apex_dqn.cluster import Role
from apex_dqn.outages import GaveUpError

_MOST_ERRORS, _ERROR_WINDOW_S = 3, 600
_MOST_FAULTS_IN_A_ROW = 5

_log = logging.getLogger(__name__)


class Phase(enum.Enum):
    PLACING = enum.auto()
    PLACED = enum.auto()
    STARTING = enum.auto()
    WORKING = enum.auto()
    VACANT = enum.auto()


class Fault(Exception):  # noqa: N818
    """What went wrong, worded to follow the role's name."""


class Post:
    """Every reply is a heartbeat: a role that waits on the limiter still ends its turns."""

    def __init__(self, role: str, index: int, spawn: Callable[[], Any], is_local: bool) -> None:
        self.role, self.index = role, index
        self.name = f"{role} {index}" if role in ("actor", "shard") else f"the {role}"
        self.restarts = 0
        self.start_s = 0.0  # How long its last start took, from when the process was asked for.
        self.started: Any = None  # What that start returned.
        self._spawn, self._is_local = spawn, is_local
        self._location: tuple[str, int | None] = ("", None)
        self.faults_in_a_row = 0
        self._error_times: deque[float] = deque(maxlen=_MOST_ERRORS)
        self._fill()

    def _fill(self) -> None:
        self.host: Any = self._spawn()
        self.phase: Phase = Phase.PLACING
        self.phase_s = 0.0  # Since the process was asked for; once it works, since it began to.
        self.calls: deque[Any] = deque()
        self._process: psutil.Process | None = None
        self._silent_s = 0.0
        self.call("locate")
        self.host.preload.remote()  # Imports, while the launcher sees to the shards.

    def describe(self) -> Role:
        return Role(
            self.role, self.index, *self._location, self.restarts, self.phase is Phase.WORKING
        )

    def start(self, *arguments: Any) -> None:
        self.phase = Phase.STARTING
        self.call("start", *arguments)

    def call(self, method: str, *arguments: Any) -> None:
        self.calls.append(getattr(self.host, method).remote(*arguments))

    def collect(self, done: Container[Any], elapsed_s: float, patience_s: float) -> list[Any]:
        """The replies to work that has been done. Raises Fault if the process must be replaced."""
        replies = []
        self.phase_s += elapsed_s
        self._silent_s = self._silent_s + elapsed_s if self.calls else 0
        while self.calls and self.calls[0] in done:
            reply, self._silent_s = self._get(self.calls.popleft()), 0
            if self.phase is Phase.PLACING:
                self._note_place(*reply)
            elif self.phase is Phase.STARTING:
                self.phase, self.started = Phase.WORKING, reply
                self.start_s, self.phase_s = self.phase_s, 0
            else:
                replies.append(reply)
        if self._silent_s > patience_s:
            doing = {Phase.PLACING: "could not be placed", Phase.STARTING: "did not start"}
            raise Fault(f"{doing.get(self.phase, 'made no progress')} in {patience_s:.0f} s")
        return replies

    def note_recovery(self) -> None:
        self.faults_in_a_row = 0

    def replace(self, fault: Fault) -> None:
        """Raises GaveUpError if another process would not help."""
        _log.debug(f"A fault in {self.name}.", exc_info=fault.__cause__)
        self.vacate()
        self.faults_in_a_row += 1
        if isinstance(fault.__cause__, RayTaskError):
            self._error_times.append(time.monotonic())
        errors = sum(when > time.monotonic() - _ERROR_WINDOW_S for when in self._error_times)
        if errors == _MOST_ERRORS or self.faults_in_a_row == _MOST_FAULTS_IN_A_ROW:
            times = max(errors, self.faults_in_a_row)
            raise GaveUpError(f"{self.name} {fault} (given up after {times} faults)")
        _log.warning(f"{self.name.capitalize()} {fault}. Replacing it.")
        self.restarts += 1
        self._fill()

    def vacate(self) -> None:
        self.phase = Phase.VACANT
        self.calls.clear()
        ray.kill(self.host)
        if self._process:  # Ray gives a frozen process some seconds to leave by itself.
            with contextlib.suppress(psutil.NoSuchProcess):
                self._process.kill()

    def _note_place(self, host: str, pid: int) -> None:
        self.phase, self._location = Phase.PLACED, (host, pid)
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process = psutil.Process(pid) if self._is_local else None

    def _get(self, call: Any) -> Any:
        try:
            return ray.get(call)
        except RayTaskError as error:
            cause = error.cause
            if isinstance(cause, UsageError):
                raise cause from None
            if isinstance(cause, RunError):  # Such as divergence, which would only happen again.
                raise RunError(f"{self.name} failed: {cause}") from error
            kind = "" if isinstance(cause, ReplayError) else f"{type(cause).__name__}: "
            raise Fault(f"failed: {kind}{cause}") from error
        except OutOfMemoryError as error:
            raise Fault("was killed by Ray, as its node ran out of memory") from error
        except RayError as error:
            raise Fault("died: its process crashed or was killed") from error
