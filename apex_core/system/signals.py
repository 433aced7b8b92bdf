"""Turns Ctrl-C and SIGTERM into a request, so that a run can save before it stops."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_STATES = {signal.SIGINT: "interrupted", signal.SIGTERM: "preempted"}


class StopRequested(Exception):  # noqa: N818
    pass


class Stop:
    state: str | None = None  # What the run's state is to become.

    def check(self) -> None:
        """For stretches that have nothing to save, and can be left at once."""
        if self.state:
            raise StopRequested


@contextlib.contextmanager
def stop_on_signals() -> Iterator[Stop]:
    stop = Stop()

    def request(number: int, _: object) -> None:
        stop.state = stop.state or _STATES[signal.Signals(number)]

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Only it may set handlers.
            for number in _STATES:
                stack.callback(signal.signal, number, signal.signal(number, request))
        yield stop
