"""The tabular methods that DQN grew from, for Gymnasium's toy-text tasks. The tests take their
exact answers from here. The chapters are those of Sutton and Barto, "Reinforcement Learning".

    python examples/tabular.py FrozenLake-v1
"""

import sys

import gymnasium
import numpy as np


def model(env):
    """Expected rewards [s, a], and the chances of going on to each state [s, a, s']."""
    states, actions = env.observation_space.n, env.action_space.n
    rewards, moves = np.zeros((states, actions)), np.zeros((states, actions, states))
    for state, action in np.ndindex(states, actions):
        for chance, following, reward, ends in env.unwrapped.P[state][action]:
            rewards[state, action] += chance * reward
            moves[state, action, following] += chance * (not ends)
    return rewards, moves


# With a model (chapter 4).


def value_iteration(env, gamma):
    """Q*, by applying Bellman's optimality equation until nothing changes."""
    rewards, moves = model(env)
    q = np.zeros_like(rewards)
    while np.abs((better := rewards + gamma * moves @ q.max(1)) - q).max() > 1e-12:
        q = better
    return q


def exact_values(env, policy, gamma):
    """V of a policy that gives each state's action, by solving Bellman's linear equations."""
    rewards, moves = (table[np.arange(len(policy)), policy] for table in model(env))
    return np.linalg.solve(np.eye(len(policy)) - gamma * moves, rewards)


def policy_iteration(env, gamma):
    """Q*, by evaluating a policy and making it greedy, in turn."""
    rewards, moves = model(env)
    policy = np.zeros(len(rewards), int)
    while True:
        values = exact_values(env, policy, gamma)
        q = rewards + gamma * moves @ values
        if np.allclose(q.max(1), values, rtol=0, atol=1e-10):
            return q
        policy = q.argmax(1)


# From experience.


def play(env, choose, random):
    """One game's steps: state, action, reward, next state, and whether that state is final."""
    state, _ = env.reset(seed=int(random.integers(2**31)))
    is_over = False
    while not is_over:
        following, reward, ends, is_cut_off, _ = env.step(action := choose(state))
        yield state, action, reward, following, ends
        state, is_over = following, ends or is_cut_off


class Table:
    """Estimates that move towards their targets, by 1 / visits ^ `decay` of the way."""

    def __init__(self, *shape, decay=0.6):
        self.values, self.visits, self.decay = np.zeros(shape), np.zeros(shape), decay

    def learn(self, where, target):
        self.visits[where] += 1
        self.values[where] += (target - self.values[where]) / self.visits[where] ** self.decay


def epsilon_greedy(values, epsilon, random):
    best = np.flatnonzero(values == values.max())
    options = range(len(values)) if random.random() < epsilon else best
    return int(options[random.integers(len(options))])


def monte_carlo(env, policy, gamma, games, random):
    """V of a policy, as the mean of the returns that followed each visit (chapter 5)."""
    v = Table(len(policy), decay=1)
    for _ in range(games):
        earned = 0.0
        for state, _, reward, _, _ in reversed(list(play(env, policy.__getitem__, random))):
            earned = reward + gamma * earned
            v.learn(state, earned)
    return v.values


def temporal_difference(env, policy, gamma, games, random):
    """V of a policy, with the next state's estimate in place of the rest of the game (6.1)."""
    v = Table(len(policy))
    for _ in range(games):
        for state, _, reward, following, ends in play(env, policy.__getitem__, random):
            v.learn(state, reward + gamma * (not ends) * v.values[following])
    return v.values


def sarsa(env, gamma, games, random, epsilon=0.1):
    """Q of the ε-greedy policy itself: the target has the action that is taken next (6.4)."""
    q, planned = Table(env.observation_space.n, env.action_space.n), []

    def choose(state):
        return planned.pop() if planned else epsilon_greedy(q.values[state], epsilon, random)

    for _ in range(games):
        planned.clear()
        for state, action, reward, following, ends in play(env, choose, random):
            planned.append(next_action := choose(following))
            q.learn((state, action), reward + gamma * (not ends) * q.values[following, next_action])
    return q.values


def q_learning(env, gamma, games, random, epsilon=0.1):
    """Q*, however it explores: the target has the best next action (6.5)."""
    q = Table(env.observation_space.n, env.action_space.n)
    for _ in range(games):
        steps = play(env, lambda state: epsilon_greedy(q.values[state], epsilon, random), random)
        for state, action, reward, following, ends in steps:
            q.learn((state, action), reward + gamma * (not ends) * q.values[following].max())
    return q.values


def double_q_learning(env, gamma, games, random, epsilon=0.1):
    """One table picks the next action and the other values it, so luck is not counted (6.7)."""
    tables = [Table(env.observation_space.n, env.action_space.n) for _ in range(2)]

    def choose(state):
        return epsilon_greedy(tables[0].values[state] + tables[1].values[state], epsilon, random)

    for _ in range(games):
        for state, action, reward, following, ends in play(env, choose, random):
            picking, valuing = tables if random.random() < 0.5 else reversed(tables)
            value = valuing.values[following, picking.values[following].argmax()]
            picking.learn((state, action), reward + gamma * (not ends) * value)
    return (tables[0].values + tables[1].values) / 2


if __name__ == "__main__":
    task, rng = gymnasium.make(*sys.argv[1:2] or ["FrozenLake-v1"]), np.random.default_rng(0)
    start, _ = task.reset(seed=0)
    found = {method: method(task, 0.95) for method in (value_iteration, policy_iteration)}
    found |= {f: f(task, 0.95, 5000, rng) for f in (sarsa, q_learning, double_q_learning)}
    for method, table in found.items():
        true = exact_values(task, table.argmax(1), 0.95)[start]
        print(f"{method.__name__:<18} expects {table[start].max():7.3f}, and gets {true:7.3f}")
