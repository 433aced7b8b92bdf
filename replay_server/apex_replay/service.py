"""A shard's life: blank, then held by one run, then blank again."""

import threading
from typing import Any

import grpc

from apex_core.replay import replay_pb2 as pb
from apex_core.replay.protocol import ReplayError
from apex_replay.shard import Shard


class ShardService:
    """Serves one call at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._run_id = ""
        self._shard: Shard | None = None

    def call(self, run_id: str, method: str, request: Any) -> Any:
        with self._lock:
            if self._shard is not None and run_id != self._run_id:
                raise ReplayError("it is held by another run", grpc.StatusCode.PERMISSION_DENIED)
            try:
                return self._dispatch(run_id, method, request)
            except ValueError as error:
                raise ReplayError(str(error), grpc.StatusCode.INVALID_ARGUMENT) from error

    def _dispatch(self, run_id: str, method: str, request: Any) -> Any:
        if method == "Configure":
            self._shard, self._run_id = Shard(request), run_id
            return self._shard.stats()
        if method == "Release":
            self._shard = None
            return pb.Empty()
        if self._shard is None:
            raise ReplayError("it has not been configured", grpc.StatusCode.NOT_FOUND)
        return getattr(self._shard, method.lower())(request)
