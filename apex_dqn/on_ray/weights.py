"""A weight store in Ray's object store, which copies an object to each node only once."""

from typing import Any

import ray

from apex_core.weights import NO_VERSION, Version, Weights


class WeightBoard:
    """A Ray actor that knows the newest version. In a tuple, a reference travels unresolved."""

    def __init__(self) -> None:
        self._newest: tuple[Version, Any] = NO_VERSION, None

    def post(self, newest: tuple[Version, Any]) -> None:
        self._newest = newest

    def newer(self, than: Version) -> tuple[Version, Any] | None:
        return self._newest if self._newest[0] > than else None


class RayWeightStore:
    def __init__(self, board: Any) -> None:
        self._board = board

    def publish(self, weights: Weights) -> None:
        ray.get(self._board.post.remote((weights.version, ray.put(weights.policy))))

    def fetch_newer(self, than: Version) -> Weights | None:
        newest: Any = ray.get(self._board.newer.remote(than))
        return None if newest is None else Weights(newest[0], ray.get(newest[1]))

    def clear(self) -> None:
        ray.kill(self._board)
