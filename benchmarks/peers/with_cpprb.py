"""cpprb, in this process and uncompressed: draw 512 pairs of stacks, and set their priorities."""

import json
import sys
import timeit

import numpy as np
from cpprb import PrioritizedReplayBuffer

stacks = np.lib.stride_tricks.sliding_window_view(np.load(sys.argv[1]), 4, axis=0)
count, random = len(stacks) - 3, np.random.default_rng(0)
stack = {"shape": stacks.shape[1:], "dtype": np.uint8}
replay = PrioritizedReplayBuffer(count, {"now": stack, "later": stack, "action": {}, "reward": {}})
replay.add(now=stacks[:count], later=stacks[3:], action=np.ones(count), reward=np.ones(count))


def draw() -> None:
    replay.update_priorities(replay.sample(512)["indexes"], random.random(512))


_, seconds = timeit.repeat(draw, number=200, repeat=2)
print(json.dumps({"samples_per_s": 200 * 512 / seconds}))
