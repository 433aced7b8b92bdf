"""When a role that fails is replaced, and when the run gives up on it. On Ray and inline alike."""

import logging
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from apex_core.errors import RunError, UsageError, one_line, users_line
from apex_core.replay.protocol import ReplayError

_MOST_ERRORS, _ERROR_WINDOW_S = 3, 600
_MOST_FAULTS_IN_A_ROW = 5

_log = logging.getLogger(__name__)


class GaveUpError(RunError):
    """A part of the run keeps failing. The others are sound, and worth saving."""


class Fault(NamedTuple):
    what: str  # Worded to follow the role's name.
    is_error: bool = False  # It raised, as opposed to dying or falling silent.
    would_recur: type[RunError | UsageError] | None = None  # So that no replacement is tried.
    where: str | None = None  # In the user's code.
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException, traceback: str = "") -> "Fault":
        for kind in (RunError, UsageError):
            if isinstance(error, kind):
                return cls(f"failed: {error}", True, kind, None, traceback)
        what = str(error) if isinstance(error, ReplayError) else one_line(error)
        return cls(f"failed: {what}", True, None, users_line(error), traceback)


class FaultHistory:
    """Of one role, over all the processes that have played it."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.restarts = self.in_a_row = 0
        self._clock = clock
        self._error_times: deque[float] = deque(maxlen=_MOST_ERRORS)

    def note_recovery(self) -> None:
        self.in_a_row = 0

    def note(self, name: str, fault: Fault) -> None:
        """Returns if the role is to be replaced, and otherwise raises what ends the run."""
        _log.debug(f"A fault in {name}.\n{fault.traceback}")
        if fault.would_recur:
            raise fault.would_recur(f"{name} {fault.what}")
        self.in_a_row += 1
        if fault.is_error:
            self._error_times.append(self._clock())
        errors = sum(when > self._clock() - _ERROR_WINDOW_S for when in self._error_times)
        where = f", at {fault.where}" if fault.where else ""
        if errors == _MOST_ERRORS or self.in_a_row == _MOST_FAULTS_IN_A_ROW:
            count = max(errors, self.in_a_row)
            raise GaveUpError(f"{name} {fault.what} (given up after {count} faults){where}")
        _log.warning(f"{name.capitalize()} {fault.what}{where}. Replacing it.")
        self.restarts += 1
