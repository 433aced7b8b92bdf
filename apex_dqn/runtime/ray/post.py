"""A role's place in a run, and the process that fills it for now."""

import contextlib
import enum
import logging
import time
from collections import deque
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import psutil
import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from apex_core.errors import RunError, UsageError
from apex_core.replay.protocol import ReplayError
from apex_dqn.runtime.messages import Launch, Role
from apex_dqn.runtime.outages import GaveUpError
from apex_dqn.runtime.ray.reaper import kill_all, with_descendants

_MOST_ERRORS, _ERROR_WINDOW_S = 3, 600
_MOST_FAULTS_IN_A_ROW = 5

_log = logging.getLogger(__name__)


class Phase(enum.Enum):
    PLACING = enum.auto()
    PLACED = enum.auto()
    STARTING = enum.auto()
    WORKING = enum.auto()
    FINISHING = enum.auto()  # An actor, on its way back to PLACED.
    VACANT = enum.auto()


class Fault(Exception):  # noqa: N818
    """What went wrong, worded to follow the role's name."""


class Call(NamedTuple):
    method: str
    reply: Any


class Post:
    """Every reply is a heartbeat: a role that waits on the limiter still ends its turns."""

    def __init__(
        self, role: str, index: int, cpus: int, spawn: Callable[["Post"], Any], is_local: bool
    ) -> None:
        self.role, self.index, self.cpus = role, index, cpus
        self.node = ""  # Where it is, or was last asked for.
        self.launch: Launch | None = None  # For its next start. Without one it gets its own.
        self.is_leaving = False
        self.steps = 0  # That an actor has reported since its start.
        self.restarts = 0
        self.start_s = 0.0  # The longest that a start took, from when the process was asked for.
        self.started: Any = None  # What that start returned.
        self._spawn, self._is_local = spawn, is_local
        self._location: tuple[str, int | None] = ("", None)
        self.faults_in_a_row = 0
        self._error_times: deque[float] = deque(maxlen=_MOST_ERRORS)
        self._fill()

    @property
    def name(self) -> str:
        return (
            f"{self.role} {self.index}" if self.role in ("actor", "shard") else f"the {self.role}"
        )

    def _fill(self) -> None:
        self.host: Any = self._spawn(self)
        self.phase: Phase = Phase.PLACING
        self.phase_s = 0.0  # Since the process was asked for; once it works, since it began to.
        self.calls: deque[Call] = deque()
        self._process: psutil.Process | None = None
        self._silent_s = 0.0
        self.call("locate")
        self.call("preload")  # Imports, while the launcher sees to the shards.

    def describe(self) -> Role:
        return Role(
            self.role, self.index, *self._location, self.restarts, self.phase is Phase.WORKING
        )

    def start(self, *arguments: Any) -> None:
        self.phase, self.launch, self.steps = Phase.STARTING, None, 0
        self.call("start", *arguments)

    def finish(self, *arguments: Any) -> None:
        self.phase, self.phase_s = Phase.FINISHING, 0
        self.call("finish", *arguments)

    def call(self, method: str, *arguments: Any) -> None:
        self.calls.append(Call(method, getattr(self.host, method).remote(*arguments)))

    def collect(self, done: Container[Any], elapsed_s: float, patience_s: float) -> list[Any]:
        """The replies to work that has been done. Raises Fault if the process must be replaced."""
        replies = []
        self.phase_s += elapsed_s
        self._silent_s = self._silent_s + elapsed_s if self.calls else 0
        while self.calls and self.calls[0].reply in done:
            call = self.calls.popleft()
            reply, self._silent_s = self._get(call.reply), 0
            if call.method == "locate":
                self._note_place(*reply)
            elif call.method == "start":
                self.phase, self.started = Phase.WORKING, reply
                self.start_s, self.phase_s = max(self.start_s, self.phase_s), 0
            elif call.method != "preload":
                self.phase = Phase.PLACED if call.method == "finish" else self.phase
                replies.append(reply)
        if self._silent_s > patience_s:
            doing = {Phase.PLACING: "could not be placed", Phase.STARTING: "did not start"}
            raise Fault(f"{doing.get(self.phase, 'made no progress')} in {patience_s:.0f} s")
        return replies

    def note_heartbeats(self, alive: Container[Any]) -> None:
        if self._location in alive:
            self._silent_s = 0

    def note_recovery(self) -> None:
        self.faults_in_a_row = 0

    def replace(self, fault: Fault) -> None:
        """Raises GaveUpError if another process would not help."""
        _log.debug(f"A fault in {self.name}.", exc_info=fault.__cause__)
        self.vacate()
        if self.is_leaving:
            return
        self.faults_in_a_row += 1
        notes = getattr(getattr(fault.__cause__, "cause", None), "__notes__", [])
        where = "".join(f", {note}" for note in notes[-1:])
        if isinstance(fault.__cause__, RayTaskError):
            self._error_times.append(time.monotonic())
        errors = sum(when > time.monotonic() - _ERROR_WINDOW_S for when in self._error_times)
        if errors == _MOST_ERRORS or self.faults_in_a_row == _MOST_FAULTS_IN_A_ROW:
            times = max(errors, self.faults_in_a_row)
            raise GaveUpError(f"{self.name} {fault} (given up after {times} faults){where}")
        _log.warning(f"{self.name.capitalize()} {fault}{where}. Replacing it.")
        self.restarts += 1
        self._fill()

    def vacate(self) -> None:
        self.phase = Phase.VACANT
        self.calls.clear()
        family = with_descendants([self._process] if self._process else [])
        ray.kill(self.host)
        kill_all(family)  # Ray gives a frozen process some seconds to leave by itself.

    def _note_place(self, host: str, pid: int, node: str) -> None:
        self.phase, self._location, self.node = Phase.PLACED, (host, pid), node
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
