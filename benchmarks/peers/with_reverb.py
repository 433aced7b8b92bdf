"""Reverb, in a second process. An item is the 7 frames of a 3-step transition, shared."""

import json
import multiprocessing
import sys
import time
import timeit

import numpy as np
import reverb
import tensorflow as tf

PORT = 8000  # The network is this benchmark's own.
ADDRESS = f"127.0.0.1:{PORT}"
FRAMES = 7


def serve() -> None:
    selectors = {"sampler": reverb.selectors.Prioritized(0.6), "remover": reverb.selectors.Fifo()}
    table = reverb.Table(
        "items",
        max_size=10**6,
        rate_limiter=reverb.rate_limiters.MinSize(1),
        signature=[tf.TensorSpec((FRAMES, 84, 84), tf.uint8), tf.TensorSpec((), tf.int64)],
        **selectors,
    )
    reverb.Server([table], PORT).wait()


def inserts_per_s(client: reverb.Client, film: np.ndarray) -> float:
    began = time.perf_counter()
    with client.trajectory_writer(FRAMES + 1) as writer:
        for played, frame in enumerate(film, 1):
            writer.append([frame, np.int64(0)])
            if played >= FRAMES:
                frames, actions = writer.history
                writer.create_item("items", 1.0, [frames[-FRAMES:], actions[3 - FRAMES]])
            if played % 100 == 0:
                writer.flush(block_until_num_items=100)
        writer.flush()
    return len(film) / (time.perf_counter() - began)


def samples_per_s(client: reverb.Client) -> float:
    items = reverb.TrajectoryDataset.from_table_signature(ADDRESS, "items", 1024)
    batches, random = items.batch(512).prefetch(2).as_numpy_iterator(), np.random.default_rng(0)

    def draw() -> None:
        keys = next(batches).info.key.tolist()
        client.mutate_priorities("items", {key: random.random() for key in keys})

    timeit.timeit(draw, number=10)
    return 100 * 512 / timeit.timeit(draw, number=100)


if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=serve, daemon=True).start()
    client = reverb.Client(ADDRESS)
    client.server_info(timeout=120)
    inserts = inserts_per_s(client, np.load(sys.argv[1]))
    print(
        json.dumps({"inserts_per_s": inserts, "samples_per_s": samples_per_s(client)}), flush=True
    )
    for server in multiprocessing.active_children():
        server.kill()
