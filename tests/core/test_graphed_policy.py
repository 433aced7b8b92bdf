"""A policy that is replayed from a graph, against the eager one bit for bit."""

import numpy as np
import pytest
import torch

from apex_core.config import EnvConfig
from apex_core.nn import graphs, noise
from apex_core.nn.policy import Policy, policy_file
from apex_core.weights.policy_file import PolicyInfo
from apex_dqn.config.presets import PRESETS
from tests.updates import MASKED_PARTS, NUMBERS, SCREENS, configure, settings_that_no_preset_has

SIZES = [3, 3, 3, 3, 1, 3, 3, 3]


@pytest.fixture(autouse=True)
def capture_at_once(monkeypatch):
    monkeypatch.setattr(graphs, "_REPEATS_BEFORE_CAPTURE", 2)


def play(policy, graphed):
    """The values and memories at each step, with new weights for each."""
    noise.turn_on(policy.network, torch.Generator().manual_seed(0))
    player, seen = policy.graphed() if graphed else policy, []
    random, spec = np.random.default_rng(0), policy.info.spec.observation
    generator = torch.Generator().manual_seed(0)
    for size in SIZES:
        weights = {
            name: torch.rand(tensor.shape, generator=generator) - 0.4
            for name, tensor in policy.network.state_dict().items()
        }
        player.load(policy_file(weights, policy.info))
        observations = random.integers(256, size=(size, spec.stack, *spec.shape)).astype(spec.dtype)
        memory = player.new_memory(size)
        memory.rows[:] = random.integers(3, size=memory.rows.shape)
        seen += [player.learned_values(observations, memory=memory), memory.rows]
    assert not graphed or player._step._graph
    return [array.tobytes() for array in seen]


def plays_the_same(spec=SCREENS, precision="fp32", **settings):
    network = configure(channels=(16, 16, 32), **settings).network
    info = PolicyInfo(env=EnvConfig(), spec=spec, network=network, eval_epsilon=0)
    policy = Policy(info, precision)
    return play(policy, graphed=True) == play(policy, graphed=False)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset(preset, precision):
    assert plays_the_same(preset=preset, precision=precision)


@pytest.mark.parametrize(
    ("name", "value"),
    [each for each in settings_that_no_preset_has() if each[0] in dict(configure().network)],
)
def test_every_other_network(name, value):
    assert plays_the_same(**{name: value})


@pytest.mark.parametrize("spec", [NUMBERS, MASKED_PARTS])
def test_other_observations(spec):
    assert plays_the_same(spec, normalize_inputs=True, memory="lstm")
