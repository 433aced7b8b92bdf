"""Serves a shard over gRPC, to callers that have the token."""

import functools
import hmac
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from apex_core.errors import UsageError
from apex_core.replay import protocol
from apex_replay.service import ShardService

_THREADS = 4  # No call waits for another, so these only overlap the copying of messages.


class ShardServer:
    """Listens from construction until `stop`. Port 0 takes a free port; see `address`."""

    def __init__(self, listen: str, token: str) -> None:
        self._token = token.encode()
        self._service = ShardService()
        # With SO_REUSEPORT, two servers would silently share a port and each get half the calls.
        options = (*protocol.CHANNEL_OPTIONS, ("grpc.so_reuseport", 0))
        self._server = grpc.server(ThreadPoolExecutor(_THREADS), options=options)
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            name: grpc.unary_unary_rpc_method_handler(
                functools.partial(self._handle, name), request.FromString, reply.SerializeToString
            )
            for name, (request, reply) in protocol.METHODS.items()
        }
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(protocol.SERVICE.full_name, handlers)]
        )
        health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), self._server)

        host, _, port = listen.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 2**16):
            raise UsageError(f"the address to listen on must be HOST:PORT, not {listen!r}")
        try:
            self.address = f"{host}:{self._server.add_insecure_port(listen)}"
        except RuntimeError:
            raise UsageError(f"cannot listen on {listen}: it is in use, or not local") from None
        self._server.start()

    def stop(self) -> None:
        self._server.stop(grace=1).wait()

    def _handle(self, method: str, request: Any, context: grpc.ServicerContext) -> Any:
        metadata = {key: str(value) for key, value in context.invocation_metadata()}
        if not hmac.compare_digest(metadata.get(protocol.TOKEN_KEY, "").encode(), self._token):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is wrong")
        if metadata.get(protocol.VERSION_KEY) != protocol.VERSION:
            context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, f"it speaks protocol {protocol.VERSION} only"
            )
        try:
            return self._service.call(metadata.get(protocol.RUN_KEY, ""), method, request)
        except protocol.ReplayError as error:
            context.abort(error.code, str(error))
