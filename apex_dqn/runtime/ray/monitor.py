"""Watches Ray's head, from a thread of its own: a call to a frozen Ray never returns."""

import threading
import time

import ray

from apex_core.errors import one_line
from apex_dqn.runtime.scheduler import ClusterState

LOST_AFTER_S = 25  # Without its head for 60 s, Ray would end the launcher itself.

_PERIOD_S = 2
_DOUBTFUL_AFTER_S = 6
_LONGEST_TICK_S = 2  # Time when the launcher was itself held up does not count.


class ClusterMonitor:
    def __init__(self, place_timeout_s: float) -> None:
        self._first_patience_s = max(LOST_AFTER_S, place_timeout_s)  # For the board to start.
        self._board_has_answered = False
        self._home = ray.get_runtime_context().get_node_id()
        self.state, self._updated_at = self._ask(), time.monotonic()
        self.silent_s, self._checked_at = 0.0, time.monotonic()
        self._error: str | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    @property
    def is_sound(self) -> bool:
        return not self._error and time.monotonic() - self._updated_at < _DOUBTFUL_AFTER_S

    def check(self, board_answers: bool) -> str | None:
        """What is wrong, once Ray is beyond hope. It is to be called all the time."""
        now = time.monotonic()
        elapsed_s, self._checked_at = min(now - self._checked_at, _LONGEST_TICK_S), now
        self.silent_s = 0 if board_answers and self.is_sound else self.silent_s + elapsed_s
        self._board_has_answered |= board_answers
        if self._error:
            return f"Ray has failed: {self._error}"
        patience_s = LOST_AFTER_S if self._board_has_answered else self._first_patience_s
        return "Ray has stopped answering" if self.silent_s > patience_s else None

    def close(self) -> None:
        self._closed.set()
        self._thread.join(_PERIOD_S)

    def _watch(self) -> None:
        while not (self._closed.wait(_PERIOD_S) or self._error):
            try:
                self.state, self._updated_at = self._ask(), time.monotonic()
            except Exception as error:
                self._error = one_line(error)

    def _ask(self) -> ClusterState:
        nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        if self._home not in nodes:
            raise ConnectionError("the launcher's node has left the cluster")
        return ClusterState(nodes, dict(ray.available_resources()), self._home)
