"""360 actors' traffic, from light clients that send recorded play through the real client code."""

import contextlib
import itertools
import multiprocessing
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import redis

from apex_core.experience import chunks
from apex_core.experience.chunks import Chunks
from apex_core.replay.client import ShardClient
from apex_core.replay.transport import GrpcTransport
from apex_core.replay.writer import ChunkWriter
from apex_core.weights.node_cache import NodeWeights
from apex_core.weights.redis_store import RedisServer, RedisWeightStore
from apex_core.weights.store import NO_VERSION
from apex_dqn.runtime.messages import Launch, LearnerStart
from benchmarks.figures import Figure
from benchmarks.replay import samples_per_s
from benchmarks.rigs import Recording, Served, apex_launch, serve
from tests.processes import RedisProcess

_CLIENTS, _PER_NODE, _PROCESSES, _SHARDS = 360, 16, 4, 4
_SECONDS = 20
_SYNC_PERIOD_S = 2.8  # The paper's actors fetched weights about this often.
_STAMP = slice(12, 20)  # A chunk's weight version, which here says who sent it and when.


class _Client:
    def __init__(
        self, launch: Launch, addresses: list[str], index: int, url: str, tmp: str
    ) -> None:
        transports = [GrpcTransport(a, launch.access.token, launch.key) for a in addresses]
        shards = [ShardClient(transport, launch.chunk_spec) for transport in transports]
        self.writer = ChunkWriter(shards, index, 1, ThreadPoolExecutor(1), retry_s=0.03)
        store = RedisWeightStore(RedisServer(url), "crowd")
        self.store = NodeWeights(store, Path(tmp, str(index // _PER_NODE)))
        self.index, self.sent, self.fetched, self.version = index, 0, 0, NO_VERSION

    def send(self, chunk: Chunks) -> None:
        data = bytearray(chunk.data)
        data[_STAMP] = np.array([self.index, self.sent], "<u4").tobytes()
        self.writer.add([Chunks(bytes(data), chunk.priorities)])
        self.sent += 1

    def sync(self) -> None:
        if weights := self.store.fetch_newer(self.version):
            self.version, self.fetched = weights.version, self.fetched + 1


def _play(
    launch, addresses, url, tmp, recorded, indices, end, offered
) -> dict[int, tuple[int, int]]:
    clients = [_Client(launch, addresses, index, url, tmp) for index in indices]

    def sync() -> None:
        for client in itertools.takewhile(lambda _: time.time() < end, itertools.cycle(clients)):
            start = time.monotonic()
            client.sync()
            time.sleep(max(0, _SYNC_PERIOD_S / len(clients) - (time.monotonic() - start)))

    (syncing := threading.Thread(target=sync)).start()
    start = time.time()
    chunks_per_s = offered / _CLIENTS / np.mean([len(chunk.priorities) for chunk in recorded])
    while (now := time.time()) < end:
        for client in clients:
            due = (now - start) * chunks_per_s + 3 * client.index / _CLIENTS  # Not all in step.
            while client.writer.has_room() and client.sent < due:
                client.send(recorded[client.sent % len(recorded)])
        time.sleep(0.01)
    syncing.join()
    for client in clients:
        client.writer.drain(60)
    return {client.index: (client.sent, client.fetched) for client in clients}


def _stored(served: Served) -> Counter[tuple[int, int]]:
    pages = (page for shard in served.shards for page in shard.snapshot())
    spec = served.launch.chunk_spec
    parts = (part for p in pages for part in chunks.split(spec, p.chunks, len(p.masses) // 8))
    return Counter(tuple(part.view(np.uint8)[_STAMP].view("<u4").tolist()) for part in parts)


def _once(served: Served, recorded: list[Chunks], offered: float) -> dict[str, float]:
    served.empty()
    with contextlib.ExitStack() as stack:
        url, tmp = stack.enter_context(RedisProcess()).url, tempfile.TemporaryDirectory()
        publisher = served.assembly().learner(LearnerStart()).publisher
        publisher.store = RedisWeightStore(RedisServer(url), "crowd")
        publisher.nodes, publisher.period_updates = -(-_CLIENTS // _PER_NODE), 1
        spawn = multiprocessing.get_context("spawn")
        pool = stack.enter_context(ProcessPoolExecutor(_PROCESSES, spawn))
        end = time.time() + _SECONDS + 20  # They take a while to start.
        arguments = served.launch, served.addresses, url, stack.enter_context(tmp), recorded
        shares = np.array_split(np.arange(_CLIENTS), _PROCESSES)
        jobs = [pool.submit(_play, *arguments, share.tolist(), end, offered) for share in shares]

        def publish() -> None:
            while time.time() < end:
                publisher.trainer.updates += 1
                publisher.publish_if_due(frames=0)
                time.sleep(0.05)

        def counts() -> np.ndarray:
            sent = redis.Redis.from_url(url).info("stats")["total_net_output_bytes"]
            return np.array([time.time(), sum(s.stats().inserted for s in served.shards), sent])

        stack.enter_context(ThreadPoolExecutor(1)).submit(publish)
        time.sleep(end - time.time() - _SECONDS - 2)
        before = counts()
        samples = samples_per_s(served, _SECONDS / 1.2)
        seconds, inserts, sent_bytes = counts() - before
        results = {index: result for job in jobs for index, result in job.result().items()}
    sent = Counter((index, n) for index, (count, _) in results.items() for n in range(count))
    if any(status.size < status.inserted for status in (s.stats() for s in served.shards)):
        raise RuntimeError("the shards overflowed, so their evictions would be counted as losses")
    stored = _stored(served)
    return {
        "inserts/s": inserts / seconds,
        "samples/s meanwhile": samples,
        "chunks lost": (sent - stored).total(),
        "chunks stored twice": (stored - sent).total(),
        "fewest chunks from a client": min(count for count, _ in results.values()),
        "fewest weights fetched by a client": min(count for _, count in results.values()),
        "MB/s from Redis": sent_bytes / seconds / 1e6,
    }


def crowd(repeats: int) -> list[Figure]:
    launch = apex_launch("pong", {"replay.capacity": 80_000_000, "placement.device": "cpu"})
    recorded = list(Recording.of(launch, games=8, steps_each=1000).cut())
    figures = []
    with serve(launch, _SHARDS) as served:
        for load, offered in (("offering 100,000/s", 1e5), ("flat out", 1e9)):
            runs = [_once(served, recorded, offered) for _ in range(repeats)]
            own = {name: Figure(f"{load}: {name}", [run[name] for run in runs]) for name in runs[0]}
            own["inserts/s"].at_least = 50_000
            own["chunks lost"].at_most = own["chunks stored twice"].at_most = 0
            figures += own.values()
    return figures
