"""Calls to a shard over gRPC. One that is dead or frozen makes them fail within seconds."""

from typing import Any

import grpc

from apex_core.replay import protocol
from apex_core.replay.protocol import ReplayError
from apex_core.replay.tls import Trust

_DEADLINE_S = 60  # For a shard that is alive and slow. Pings find out about the others.
_OPTIONS = (
    ("grpc.max_receive_message_length", protocol.MAX_REPLY_BYTES),
    ("grpc.enable_http_proxy", 0),  # Or $http_proxy would be sent the traffic.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.min_reconnect_backoff_ms", 2000),  # Despite its name, the time allowed to connect.
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.dns_min_time_between_resolutions_ms", 2000),  # A container may return elsewhere.
    ("grpc.use_local_subchannel_pool", 1),  # Or a new channel could inherit a failed connection.
)


class GrpcTransport:
    def __init__(self, address: str, token: str, run_id: str, trust: Trust | None = None) -> None:
        self._trust = trust
        self._metadata = (
            (protocol.VERSION_KEY, protocol.VERSION),
            (protocol.TOKEN_KEY, token),
            (protocol.RUN_KEY, run_id),
        )
        self._connect(address)

    def redirect(self, address: str) -> None:
        """For a shard that was replaced by one elsewhere."""
        if address != self._address:
            self._connect(address)

    def __call__(self, method: str, request: Any) -> Any:
        try:
            return self._methods[method](request, timeout=_DEADLINE_S, metadata=self._metadata)
        except grpc.RpcError as error:
            message = f"replay shard {self._address}: {error.details()}"
            raise ReplayError(message, error.code()) from None

    def _connect(self, address: str) -> None:
        if self._trust is None:
            channel = grpc.insecure_channel(address, _OPTIONS)
        else:
            authorities, name = self._trust
            naming = [("grpc.ssl_target_name_override", name)] if name else []
            credentials = grpc.ssl_channel_credentials(authorities)
            channel = grpc.secure_channel(address, credentials, [*_OPTIONS, *naming])
        self._address = address
        self._methods = {
            name: channel.unary_unary(
                f"/{protocol.SERVICE.full_name}/{name}", request.SerializeToString, reply.FromString
            )
            for name, (request, reply) in protocol.METHODS.items()
        }
