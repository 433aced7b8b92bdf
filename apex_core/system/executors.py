"""Background work: on the spot for an inline run, or where it may never end."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, wait
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class ImmediateExecutor(Executor):
    def submit(
        self, function: Callable[..., _Result], /, *args: Any, **kwargs: Any
    ) -> Future[_Result]:
        future: Future[_Result] = Future()
        future.set_result(function(*args, **kwargs))
        return future


def in_background(function: Callable[[], _Result]) -> Future[_Result]:
    """On a thread that, unlike an executor's, does not keep the process from exiting."""
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def within(seconds: float, function: Callable[[], _Result]) -> _Result | None:
    """Its result, or None if it fails or takes longer. It is then left to itself."""
    wait([future := in_background(function)], seconds)
    return future.result() if future.done() and not future.exception() else None
