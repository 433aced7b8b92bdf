"""A shard's life: blank, then held by one run, then blank again."""

import threading
import time
from typing import Any

import grpc

from apex_core.replay import replay_pb2 as pb
from apex_core.replay.protocol import LEASE_S, ReplayError
from apex_replay.shard import Shard


class ShardService:
    """Serves one call at a time. A caller's key, `RUN:LAUNCH`, tells copies of a run apart."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder, self._called_at = "", 0.0
        self._shard: Shard | None = None

    def call(self, key: str, method: str, request: Any) -> Any:
        with self._lock:
            if self._shard is not None and key != self._holder:
                self._check_takeover(key, method)
            try:
                return self._dispatch(key, method, request)
            except ValueError as error:
                raise ReplayError(str(error), grpc.StatusCode.INVALID_ARGUMENT) from error
            finally:
                self._called_at = time.monotonic()

    def _check_takeover(self, key: str, method: str) -> None:
        if method != "Configure" or key.partition(":")[0] != self._holder.partition(":")[0]:
            raise ReplayError("it is held by another run", grpc.StatusCode.PERMISSION_DENIED)
        if time.monotonic() - self._called_at < LEASE_S:
            reason = "it is in use by a live run, of which this run's folder is a copy"
            raise ReplayError(reason, grpc.StatusCode.ALREADY_EXISTS)

    def _dispatch(self, key: str, method: str, request: Any) -> Any:
        if method == "Configure":
            self._shard, self._holder = Shard(request), key
            return self._shard.stats()
        if method == "Release":
            self._shard = None
            return pb.Empty()
        if self._shard is None:
            raise ReplayError("it has not been configured", grpc.StatusCode.NOT_FOUND)
        return getattr(self._shard, method.lower())(request)
