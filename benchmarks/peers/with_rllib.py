"""RLlib's Ape-X: its own Atari network, 2 shards, batch 512, about 0.8 samples per insert."""

import importlib.util
import json
import os
import shutil
import sys
import time
from pathlib import Path

import ray
from ray.rllib.algorithms.apex_dqn import ApexDQNConfig

# This ale-py came without the games.
shutil.copy(os.environ["ALE_ROM"], Path(importlib.util.find_spec("ale_py").origin).parent / "roms")

config = ApexDQNConfig().framework("torch")
config.env = f"ALE/{sys.argv[1].title().replace('_', '')}-v5"
config.env_config = {"frameskip": 1, "full_action_space": False}  # RLlib skips frames itself.
config.num_gpus = 0
config.num_rollout_workers, config.num_envs_per_worker = 1, 16
config.rollout_fragment_length, config.compress_observations = 20, True
config.train_batch_size, config.training_intensity, config.hiddens = 512, 1, [512]
config.num_steps_sampled_before_learning_starts = 2000
config.replay_buffer_config["capacity"] = 200_000
config.optimizer["num_replay_buffer_shards"] = 2
config.min_time_s_per_iteration, config.min_sample_timesteps_per_iteration = 10, 0

# It asks for more CPUs than two, though it needs no more.
ray.init(address="local", num_cpus=8, include_dashboard=False, object_store_memory=2**31)
agent, marks = config.build(), []
for _ in range(6):
    result = agent.train()
    marks.append(
        (time.monotonic(), result["num_env_steps_sampled"], result["num_env_steps_trained"])
    )
ray.shutdown()
seconds, steps, samples = (last - first for first, last in zip(marks[1], marks[-1], strict=True))
print(json.dumps({"frames_per_s": 4 * steps / seconds, "samples_per_insert": samples / steps}))
