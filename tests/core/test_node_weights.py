import fcntl
import time

from apex_core.weights.node_cache import NodeWeights
from apex_core.weights.store import NO_VERSION, MemoryWeightStore, Version, Weights


class CountingStore(MemoryWeightStore):
    downloads = 0

    def fetch_newer(self, than):
        weights = super().fetch_newer(than)
        self.downloads += weights is not None
        return weights


def test_a_node_downloads_each_version_once_and_nobody_waits(tmp_path):
    store, folder = CountingStore(), tmp_path / "node"
    actors = [NodeWeights(store, folder) for _ in range(5)]
    assert actors[0].fetch_newer(NO_VERSION) is None
    for version in (Version(1, 9), Version(1, 10), Version(2, 0)):
        store.publish(weights := Weights(version, str(version).encode()))
        time.sleep(0.06)
        assert [actor.fetch_newer(NO_VERSION) for actor in actors] == [weights] * 5
        assert actors[0].fetch_newer(version) is None
    assert (store.downloads, len(list(folder.glob("*.weights")))) == (3, 1)

    store.publish(Weights(Version(2, 1), b"newer"))
    time.sleep(0.06)
    with (folder / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert actors[0].fetch_newer(NO_VERSION) == weights
    actors[0].clear()
    assert actors[1].fetch_newer(NO_VERSION).policy == b"newer"
