from apex_core.weights.redis_store import RedisServer, RedisWeightStore
from apex_core.weights.store import NO_VERSION, Version, Weights


def test_only_the_newest_is_fetched_and_runs_stay_apart(redis_url):
    store, other_run = (RedisWeightStore(RedisServer(redis_url), run) for run in "ab")
    assert store.fetch_newer(NO_VERSION) is None
    for update in range(100):
        store.publish(Weights(Version(1, update), b"%d" % update))
    assert store.fetch_newer(Version(1, 9)) == (Version(1, 99), b"99")
    assert store.fetch_newer(Version(1, 99)) is None
    assert other_run.fetch_newer(NO_VERSION) is None

    store.publish(Weights(Version(2, 0), b"restarted"))
    store.publish(Weights(Version(1, 500), b"from a learner that was taken for dead"))
    other_run.clear()
    assert store.fetch_newer(Version(1, 99)).policy == b"restarted"
    store.clear()
    assert store.fetch_newer(NO_VERSION) is None
