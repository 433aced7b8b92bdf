"""A weight store in Ray's object store, which copies an object to each node only once."""

import contextlib
from typing import Any

import ray
from ray.exceptions import RayError

from apex_core.weights.store import NO_VERSION, Version, Weights, WeightStoreError

_TIMEOUT_S = 4


class WeightBoard:
    """A Ray actor that knows the newest version. In a tuple, a reference travels unresolved."""

    def __init__(self) -> None:
        self._newest: tuple[Version, Any] = NO_VERSION, None

    def post(self, newest: tuple[Version, Any]) -> None:
        self._newest = max(newest, self._newest, key=lambda each: each[0])

    def newer(self, than: Version) -> tuple[Version, Any] | None:
        return self._newest if self._newest[0] > than else None


def new_board() -> Any:
    """If it dies, Ray starts an empty one, and the learner publishes again."""
    return ray.remote(num_cpus=0, max_restarts=-1)(WeightBoard).remote()


class RayWeightStore:
    def __init__(self, board: Any) -> None:
        self._board = board

    def publish(self, weights: Weights) -> None:
        try:
            newest = weights.version, ray.put(weights.policy)
            ray.get(self._board.post.remote(newest), timeout=_TIMEOUT_S)
        except RayError as error:
            raise WeightStoreError(f"Ray: {type(error).__name__}") from error

    def fetch_newer(self, than: Version) -> Weights | None:
        with contextlib.suppress(RayError):  # Weights die with the learner that put them there.
            newest: Any = ray.get(self._board.newer.remote(than), timeout=_TIMEOUT_S)
            if newest is not None:
                return Weights(newest[0], ray.get(newest[1], timeout=_TIMEOUT_S))
        return None

    def clear(self) -> None:
        ray.kill(self._board)
