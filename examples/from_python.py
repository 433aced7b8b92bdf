"""Train, evaluate and play from a script or a notebook:  python examples/from_python.py"""

import gymnasium

import apex_dqn

config = apex_dqn.Config(
    env={"game": "CartPole-v1", "games": 16},
    returns={"n_step": 3},
    replay={"learning_starts_steps": 2000, "samples_per_insert": 4},
    actor={"epsilon_anneal_steps": 5000},
)
run = apex_dqn.train(config=config, frames="20k")
scores = apex_dqn.evaluate(run.run_dir, episodes=10)
print(f"Mean of 10 games: {scores.mean:.0f}")

policy, env = apex_dqn.load_policy(run.run_dir), gymnasium.make("CartPole-v1")
observation, _ = env.reset(seed=0)
print("First action:", policy.act(observation[None, None])[0])  # [batch, stack, *shape]
