"""The commands that serve until they are stopped."""

import signal
from typing import Annotated

import typer

from apex_dqn.cli.options import Text, option


def node(
    context: typer.Context,
    ip: Annotated[str, option("ADDRESS", "Where the other nodes reach this one.")],
    join: Annotated[Text, option("HOST:PORT", "The head. Without it, this is the head.")] = None,
    cpus: Annotated[int | None, option("N", "To offer; by default, all that are usable.")] = None,
) -> None:
    """Be a node of a Ray cluster, until stopped. Other options go to `ray start`."""
    from apex_dqn.runtime.ray.node import become_node

    become_node(ip, join, cpus, context.args)


def replay_server(
    listen: Annotated[str, option("HOST:PORT", "Port 0 takes a free one.")],
    tls_cert: Annotated[Text, option("FILE", "Serve TLS, with this PEM certificate.")] = None,
    tls_key: Annotated[Text, option("FILE", "The certificate's key.")] = None,
) -> None:
    """Serve one replay shard, to runs that have the secret in APEX_TOKEN."""
    stops = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)  # Before any thread starts, so for all.
    from apex_core.replay.protocol import token_from_environment
    from apex_core.replay.tls import read_identity
    from apex_replay.server import ShardServer

    server = ShardServer(listen, token_from_environment(), read_identity(tls_cert, tls_key))
    print(f"Listening on {server.address}", flush=True)
    signal.sigwait(stops)
    server.stop()
