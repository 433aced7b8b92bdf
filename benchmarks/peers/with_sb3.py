"""Stable-Baselines3's DQN: the Nature network, batch 32, 8 samples per insert.

It plays 16 games at once, as we do in this comparison, which is faster than its default of one.
"""

import json
import sys
import timeit

import ale_py.registration
from stable_baselines3 import DQN
from stable_baselines3.common import env_util, vec_env

GAMES, STEPS = 16, 3200

name = ale_py.registration.rom_id_to_name(sys.argv[1])
games = vec_env.VecFrameStack(env_util.make_atari_env(f"{name}NoFrameskip-v4", GAMES), 4)
updates = {"batch_size": 32, "train_freq": 1, "gradient_steps": GAMES // 4}
agent = DQN("CnnPolicy", games, buffer_size=10_000, exploration_fraction=0.001, **updates)
agent.learn(400)
seconds = timeit.timeit(lambda: agent.learn(STEPS, reset_num_timesteps=False), number=1)
print(json.dumps({"frames_per_s": 4 * STEPS / seconds}))
