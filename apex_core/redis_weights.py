"""A weight store in Redis: one hash per run. Pub/sub would drop actors that fall behind."""

import contextlib
from typing import cast

import redis
from redis.backoff import ExponentialBackoff
from redis.retry import Retry

from apex_core.weights import Version, Weights

_EXPIRY_S = 24 * 3600  # A killed run leaves nothing behind for good.


class RedisWeightStore:
    def __init__(self, url: str, run_id: str) -> None:
        retry = Retry(ExponentialBackoff(cap=1, base=0.05), retries=4)
        self._redis = redis.Redis.from_url(
            url, retry=retry, socket_timeout=30, socket_connect_timeout=3
        )
        self._key = f"apex-dqn:{run_id}:weights"

    def publish(self, weights: Weights) -> None:
        incarnation, update = weights.version
        with self._redis.pipeline(transaction=True) as pipeline:
            pipeline.hset(
                self._key,
                mapping={"incarnation": incarnation, "update": update, "policy": weights.policy},
            )
            pipeline.expire(self._key, _EXPIRY_S)
            pipeline.execute()

    def fetch_newer(self, than: Version) -> Weights | None:
        if self._read()[0] <= than:
            return None
        version, (policy,) = self._read("policy")
        return Weights(version, policy) if version > than else None

    def clear(self) -> None:
        with contextlib.suppress(redis.RedisError):  # The key expires anyway.
            self._redis.delete(self._key)

    def _read(self, *fields: str) -> tuple[Version, list[bytes]]:
        reply = self._redis.hmget(self._key, ["incarnation", "update", *fields])
        incarnation, update, *values = cast(list[bytes], reply)
        return Version(int(incarnation or 0), int(update or 0)), values
