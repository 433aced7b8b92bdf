"""What both ends of a replay connection must agree on, besides `replay.proto`."""

import os
from typing import Any

import grpc

from apex_core.errors import UsageError
from apex_core.replay import replay_pb2

VERSION = "1"
VERSION_KEY, TOKEN_KEY, RUN_KEY = "apex-protocol", "apex-token", "apex-run"
MAX_MESSAGE_BYTES = 2**30

SERVICE = replay_pb2.DESCRIPTOR.services_by_name["Replay"]

# Each method's request and reply class.
METHODS: dict[str, tuple[Any, Any]] = {
    method.name: (
        getattr(replay_pb2, method.input_type.name),
        getattr(replay_pb2, method.output_type.name),
    )
    for method in SERVICE.methods
}

CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
)


class ReplayError(RuntimeError):
    def __init__(self, message: str, code: grpc.StatusCode = grpc.StatusCode.UNKNOWN) -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_transient(self) -> bool:
        return self.code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


def token_from_environment() -> str:
    token = os.environ.get("APEX_TOKEN", "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise UsageError(
            "set APEX_TOKEN to a secret in printable ASCII, the same for the run and its servers"
        )
    return token
