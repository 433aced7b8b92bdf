import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from apex_core.replay.client import ShardClient
from apex_core.replay.protocol import ReplayError
from apex_core.replay.replay_pb2 import Allowance
from apex_core.replay.writer import INSERT_TRANSITIONS, ChunkWriter
from apex_core.system.executors import ImmediateExecutor
from tests.support import NUMBERS, local_shard, numbered_chunk, wait_until

CHUNK = numbered_chunk(0, [1] * INSERT_TRANSITIONS)


def test_an_insert_whose_reply_is_lost_is_stored_once():
    shards, calls = [local_shard(), local_shard()], []

    def lossy(shard):
        def call(method, request):
            calls.append(reply := shard._call(method, request))
            if len(calls) % 2:
                raise ReplayError("lost", grpc.StatusCode.UNAVAILABLE)
            return reply

        return ShardClient(call, NUMBERS)

    writer = ChunkWriter([lossy(shard) for shard in shards], 0, 1, ImmediateExecutor(), 0)
    for _ in range(4):
        writer.add([CHUNK])
        assert writer.has_room()
    for shard in shards:
        assert shard.stats().inserted == 2 * INSERT_TRANSITIONS
        assert shard.stats().repeated_inserts == 2


def test_a_stalled_shard_fills_a_bounded_queue_and_loses_nothing():
    shard, awake = local_shard(capacity=10_000), threading.Event()
    stalled = ShardClient(lambda *call: awake.wait(60) and shard._call(*call), NUMBERS)
    with ThreadPoolExecutor(1) as executor:
        writer, added = ChunkWriter([stalled], 0, 1, executor, 0), 0
        while writer.has_room() and added < 100:
            writer.add([CHUNK])
            added += 1
        assert shard.stats().inserted == 0
        awake.set()
        assert 1 < added < 10
        wait_until(lambda: writer.has_room() and shard.stats().size == added * INSERT_TRANSITIONS)


def test_a_shard_that_is_down_loses_its_turns_and_gets_its_insert_later():
    well, ill, awake = local_shard(capacity=10_000), local_shard(), threading.Event()

    def call(method, request):
        if not awake.is_set():
            raise ReplayError("down", grpc.StatusCode.UNAVAILABLE)
        return ill._call(method, request)

    writer = ChunkWriter([well, ShardClient(call, NUMBERS)], 0, 1, ImmediateExecutor(), 0)
    for _ in range(10):
        writer.add([CHUNK])
        assert writer.has_room()
    awake.set()
    well.allow(Allowance(inserted=0, incarnation=1))
    writer.add([numbered_chunk(0, [1])])
    writer.drain(60)
    assert well.stats().inserted + ill.stats().inserted == 10 * INSERT_TRANSITIONS + 1
    assert ill.stats().inserted // INSERT_TRANSITIONS == 1


@pytest.mark.parametrize("has_another", [True, False])
def test_the_last_steps_go_round_a_shard_that_is_down_or_are_counted(has_another):
    blank, well = local_shard(), local_shard(capacity=10_000)
    blank.release()
    writer = ChunkWriter([blank] + [well] * has_another, 0, 1, ImmediateExecutor(), 0)
    for _ in range(3):
        writer.add([CHUNK])
    writer.drain(60 if has_another else 0.05)
    counts = well.stats().inserted, writer.dropped
    assert counts == ((768, 0) if has_another else (0, 768))
