import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from apex_core.errors import UsageError
from apex_core.replay.client import ShardClient
from apex_core.replay.protocol import METHODS, ReplayError
from apex_core.replay.transport import GrpcTransport
from apex_replay.server import ShardServer
from tests.support import NUMBERS, fill, sample


@pytest.fixture
def server():
    server = ShardServer("127.0.0.1:0", "token")
    yield server
    server.stop()


def connect(server, run="run"):
    shard = ShardClient(GrpcTransport(server.address, "token", run), NUMBERS)
    shard.configure(300_000, 1, 0, 1, None)
    return shard


def test_messages_beyond_grpcs_default_limit_get_through(server):
    shard = connect(server)
    for _ in range(5):
        fill(shard, [1] * 60_000, chunk_steps=1000)
    drawn, observations, _ = sample(shard, 2**16)
    assert drawn.status.bytes > 2**22
    assert (observations.ravel() == drawn.counters).all()


@pytest.mark.parametrize("method", METHODS)
def test_every_call_needs_the_token_and_the_run(server, method):
    fill(shard := connect(server), [1])
    request = METHODS[method][0]()
    with pytest.raises(ReplayError, match="token is wrong"):
        GrpcTransport(server.address, "guess", "run")(method, request)
    with pytest.raises(ReplayError, match="held by another run"):
        GrpcTransport(server.address, "token", "other")(method, request)
    assert shard.stats().size == 1


def test_another_protocol_version_is_refused(server):
    stats = grpc.insecure_channel(server.address).unary_unary("/apex.Replay/Stats")
    with pytest.raises(grpc.RpcError, match="speaks protocol 1"):
        stats(b"", metadata=[("apex-token", "token"), ("apex-protocol", "0")])


def test_a_released_shard_is_blank_and_free(server):
    fill(first := connect(server), [1])
    first.release()
    with pytest.raises(ReplayError, match="not been configured"):
        first.stats()
    assert connect(server, "other").stats().size == 0


def test_it_reports_its_health_and_shares_no_port(server):
    health = health_pb2_grpc.HealthStub(grpc.insecure_channel(server.address))
    reply = health.Check(health_pb2.HealthCheckRequest())
    assert reply.status == reply.SERVING
    with pytest.raises(UsageError, match="in use"):
        ShardServer(server.address, "token")
