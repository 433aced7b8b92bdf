"""Turns Ctrl-C, SIGTERM and a closed terminal into a request, so that a run can save first."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_STATES = {signal.SIGINT: "interrupted", signal.SIGTERM: "preempted", signal.SIGHUP: "preempted"}
STOP_SIGNALS = frozenset(_STATES)

_GRACE_S = 3


class StopRequested(BaseException):
    """Like KeyboardInterrupt, it passes through a user's `except Exception`."""


class Stop:
    def __init__(self) -> None:
        self.state: str | None = None  # What the run's state is to become.
        self._signal = signal.SIGINT
        self._timer: threading.Timer | None = None
        self._is_interruptible = self._is_overdue = False

    def check(self) -> None:
        """For stretches that have nothing to save, and can be left at once."""
        if self.state:
            raise StopRequested

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """For a user's code, which may hang: if it outlasts a request, StopRequested is raised."""
        self._is_interruptible = True
        try:
            self._start_timer()
            yield
        finally:
            self._is_interruptible = False
            if timer := self._timer:
                timer.cancel()
                timer.join()
            self._timer, self._is_overdue = None, False

    def handle(self, number: int, _: object) -> None:
        if self._is_overdue and self._is_interruptible:
            self._is_overdue = False
            raise StopRequested
        if not self.state:
            self._signal = signal.Signals(number)
            self.state = _STATES[self._signal]
            self._start_timer()

    def _start_timer(self) -> None:
        if self.state and self._is_interruptible and not self._timer:
            self._timer = threading.Timer(_GRACE_S, self._interrupt)
            self._timer.start()

    def _interrupt(self) -> None:
        self._is_overdue = True
        signal.pthread_kill(threading.main_thread().ident or 0, self._signal)


@contextlib.contextmanager
def stop_on_signals() -> Iterator[Stop]:
    stop = Stop()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Only it may set handlers.
            for number in STOP_SIGNALS:
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                    stack.callback(signal.signal, number, signal.signal(number, stop.handle))
        yield stop
