"""The system against answers that are known exactly."""

import gymnasium
import numpy as np
import pytest
import torch

import apex_dqn
from examples import tabular
from tests.support import advance_until, start_inline
from tests.tables import EXACT, table_of, table_settings, visited
from tests.toy_envs import Baird, Casino


def rng():
    return np.random.default_rng(0)


@pytest.mark.slow
def test_the_oracle_agrees_with_itself_and_with_sums_by_hand():
    lake, cliff = gymnasium.make("FrozenLake-v1"), gymnasium.make("CliffWalking-v1")
    best = tabular.value_iteration(lake, 0.9)
    np.testing.assert_allclose(tabular.policy_iteration(lake, 0.9), best, atol=1e-9)
    for method in (tabular.monte_carlo, tabular.temporal_difference):
        estimate = method(lake, best.argmax(1), 0.9, 1000, rng())
        np.testing.assert_allclose(estimate, best.max(1), atol=0.1)

    def worth(q):
        return tabular.exact_values(cliff, q.argmax(1), 0.99)[36]

    edge = -sum(0.99**step for step in range(13))
    assert tabular.value_iteration(cliff, 0.99)[36].max() == pytest.approx(edge)
    assert worth(tabular.q_learning(cliff, 0.99, 600, rng())) == pytest.approx(edge)
    assert edge - 8 < worth(tabular.sarsa(cliff, 0.99, 1500, rng())) < edge - 1, (
        "keeps off the edge"
    )


@pytest.mark.slow
def test_the_table_reaches_the_optimal_values_on_the_slippery_lake(tmp_path):
    settings, env = table_settings(300_000, 0.01), gymnasium.make("FrozenLake-v1")
    apex_dqn.train(env.spec.id, settings=settings, run_dir=tmp_path, inline=True, evaluate=False)
    best = tabular.value_iteration(env, 0.99)
    states = visited(env, best.argmax(1))
    assert states.sum() >= 10
    np.testing.assert_allclose(table_of(tmp_path)[states], best[states], atol=0.05)


def test_two_tables_overestimate_less_than_one():
    single, double = (
        np.mean([method(Casino(), 1, 400, each, epsilon=1)[0].mean() for each in rng().spawn(10)])
        for method in (tabular.q_learning, tabular.double_q_learning)
    )
    assert single > 0.3
    assert abs(double) < single / 4


@pytest.mark.slow
def test_double_dqn_overestimates_less_than_dqn():
    def value_at_the_door(double):
        settings = EXACT | {"learner.double": double, "actor.epsilon_base": 1, "env.games": 32}
        settings |= {"learner.target_period_updates": 200, "learner.learning_rate": 0.01}
        settings |= {"learner.decay_updates": 2000, "learner.decay_to": 0.5}
        # Double DQN's two estimates are independent only as far as they saw different samples.
        settings |= {"replay.capacity": 600, "learner.fetch_batches": 4, "actor.chunk_steps": 2}
        cluster, values = start_inline("tests.toy_envs:Casino", settings), []
        trainer = cluster.learner.trainer
        for updates in range(400, 1600, 20):
            advance_until(cluster, lambda updates=updates: trainer.updates >= updates)
            values.append(trainer.online(torch.tensor([[[1, 0]]])).mean().item())
        return np.mean(values)

    single, double = value_at_the_door(False), value_at_the_door(True)
    assert single > 0.1
    assert abs(double) < single / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("removed", "change"),
    [
        ("nothing", {}),
        ("approximation", {"env.args.numbered": True, "network.kind": "table"}),
        ("bootstrapping", {"returns.n_step": 200}),
        ("off-policy", {"actor.epsilon_base": 0}),
    ],
)
def test_the_deadly_triad_diverges_only_when_whole(removed, change):
    settings = EXACT | {"network.kind": "linear", "actor.epsilon_base": 1, "returns.gamma": 0.995}
    settings |= {"learner.optimizer": "sgd", "learner.target_period_updates": "off"}
    settings |= {"learner.learning_rate": 0.1, "learner.decay_updates": 4000, "env.games": 16}
    settings |= {"actor.sync_period_steps": 1}
    cluster = start_inline("tests.toy_envs:Baird", settings | change)
    trainer = cluster.learner.trainer
    states = torch.eye(7) if removed == "approximation" else torch.from_numpy(Baird.FEATURES)
    with torch.no_grad():
        trainer.online.head.weight.fill_(1)[0, 6] = 10  # Baird's own start.
    first = trainer.online(states[:, None]).abs().max().item()
    advance_until(cluster, lambda: trainer.updates >= 2500)
    last = trainer.online(states[:, None]).abs().max().item()
    assert last > 1000 * first if removed == "nothing" else last <= first


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "finds_it"), [(0.1, True), ("off", False)])
def test_the_novelty_bonus_finds_a_reward_that_chance_does_not(scale, finds_it):
    settings = {"learner.novelty_scale": scale, "env.games": 16, "actor.sync_period_steps": 4}
    settings |= {"returns.n_step": 1, "learner.target_period_updates": 10}
    settings |= {"learner.learning_rate": 0.002, "learner.batch_size": 64}
    cluster = start_inline("tests.toy_envs:Chain", settings | {"replay.samples_per_insert": 2})
    (actor,), scores, step = cluster.actors, [], cluster.actors[0].games.step

    def watch(actions):
        scores.extend((outcome := step(actions)).rewards.nonzero()[0])
        return outcome

    actor.games.step = watch
    advance_until(cluster, lambda: len(scores) >= 5 or actor.steps >= 30_000)
    assert bool(scores) == finds_it
