"""How weights travel from the learner to the actors: a store that holds only the newest."""

from typing import NamedTuple, Protocol


class Version(NamedTuple):
    """Ordered. A learner that restarts from an older update has a higher incarnation."""

    incarnation: int
    update: int


NO_VERSION = Version(0, 0)  # Incarnations start at 1.


class Weights(NamedTuple):
    version: Version
    policy: bytes  # A whole policy file.


class WeightStoreError(RuntimeError):
    """The store cannot be used for now."""


class WeightStore(Protocol):
    def publish(self, weights: Weights) -> None:
        """Ignores weights older than those it holds. May raise WeightStoreError."""

    def fetch_newer(self, than: Version) -> Weights | None:
        """None while the store is down, too: the caller goes on with the weights that it has."""

    def clear(self) -> None:
        """The run is over: free what the store holds."""


class MemoryWeightStore:
    """For roles that share a process."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._newest = Weights(NO_VERSION, b"")

    def publish(self, weights: Weights) -> None:
        self._newest = max(weights, self._newest, key=lambda each: each.version)

    def fetch_newer(self, than: Version) -> Weights | None:
        return self._newest if self._newest.version > than else None
