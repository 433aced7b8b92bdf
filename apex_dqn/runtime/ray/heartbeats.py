"""Signs of life from a role that is in the middle of one long call, as with slow environments."""

import time
from typing import Any

import ray

_PERIOD_S = 1


class HeartbeatBoard:
    """A Ray actor, since a role that is busy can call others and cannot answer."""

    def __init__(self) -> None:
        self._alive: set[Any] = set()

    def beat(self, process: Any) -> None:
        self._alive.add(process)

    def collect(self) -> set[Any]:
        alive, self._alive = self._alive, set()
        return alive


def new_heartbeat_board() -> Any:
    return ray.remote(num_cpus=0, max_restarts=-1)(HeartbeatBoard).remote()


class Heart:
    def __init__(self, board: Any, process: Any) -> None:
        self._board, self._process, self._due = board, process, 0.0

    def __call__(self) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + _PERIOD_S
            self._board.beat.remote(self._process)
