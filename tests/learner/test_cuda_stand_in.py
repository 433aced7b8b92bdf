"""The real `CudaTrainer` on a stand-in GPU, against the CPU's trainer bit for bit."""

import copy
from pathlib import Path

import pytest
import torch

from apex_core.nn.losses import QLearningLoss, huber
from apex_core.nn.networks import QNetwork
from apex_core.nn.targets import double_q
from apex_core.user import scalars
from apex_dqn.config.presets import PRESETS
from apex_dqn.device.trainers import _loss
from apex_learner import cuda_trainer
from apex_learner.cuda_trainer import CudaTrainer
from apex_learner.trainer import Trainer
from tests.stand_in_gpu import DeviceError, StandInGpu
from tests.updates import (
    MASKED_PARTS,
    NUMBERS,
    SCREENS,
    configure,
    make_fetches,
    queue_work,
    results,
    settings_that_no_preset_has,
)

DOUBLE_DQN = QLearningLoss(huber, double_q)


def follows_the_cpu(config, spec=NUMBERS, loss=None, graph=True, bf16=False, fetches=2, batches=1):
    torch.manual_seed(0)
    network = QNetwork(spec, config.network, bf16)
    loss = loss or _loss(config, spec)
    fetches = make_fetches(config, spec, fetches, batches)
    cpu = Trainer(*copy.deepcopy((network, loss)), config.learner)
    expected = results(cpu, queue_work(cpu, fetches))
    with StandInGpu().installed() as gpu:
        cuda = CudaTrainer(network, loss, config.learner, fetches[0], graph)
        with gpu.never_blocking():
            downloads = queue_work(cuda, [fetch.map(gpu.pin) for fetch in fetches])
        return results(cuda, downloads) == expected


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch):
    monkeypatch.setattr(cuda_trainer, "_WARM_UP_STEPS", 1)


@pytest.fixture(autouse=True)
def without_onednn(monkeypatch):
    """Its LSTM gives other outputs when gradients are off, as they are in a replay."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset(preset):
    assert follows_the_cpu(configure(preset), SCREENS)


@pytest.mark.parametrize(("name", "value"), list(settings_that_no_preset_has()))
def test_every_other_setting(name, value):
    assert follows_the_cpu(configure(**{name: value}), SCREENS)


def test_new_settings_are_found():
    found = set(settings_that_no_preset_has())
    assert {("kind", "transformer"), ("novelty_scale", 0.5), ("normalize_rewards", True)} <= found
    assert {("trace", "retrace"), ("offline", True)} <= found


def test_demonstrations_with_a_memory_and_a_unit_of_rewards():
    config = configure(path="demos", memory="lstm", normalize_rewards=True)
    assert follows_the_cpu(config, MASKED_PARTS)


def test_bf16(monkeypatch):
    """Both pool with torch. Our kernel rounds differently where overlapping gradients add up."""
    monkeypatch.setattr("apex_core.nn.pooling.can_use_kernels", lambda _: False)
    assert follows_the_cpu(configure("quick"), SCREENS, bf16=True)


def test_masks_and_parts_while_their_statistics_move(monkeypatch):
    monkeypatch.setattr("apex_learner.trainer._CALIBRATION_PERIOD_UPDATES", 1)
    config = configure(normalize_inputs=True, normalize_rewards=True, munchausen_alpha=0.9)
    assert follows_the_cpu(config, MASKED_PARTS)


@pytest.mark.parametrize("graph", [True, False])
def test_fetches_of_several_batches_go_round_the_staging_buffers(graph):
    config = configure(noise_sigma=0.5, optimizer="adam")
    assert follows_the_cpu(config, graph=graph, fetches=4, batches=2)


def test_the_examples_of_a_users_own_parts(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    assert follows_the_cpu(configure(torso="own_network:Residual"))
    config = configure(custom_loss="own_loss:Regularised", loss_args={"fade_updates": 2})
    assert follows_the_cpu(config, graph=False)
    assert scalars.collect()["pull"][1] == 2, "the warm-up's steps are not logged"


@pytest.mark.parametrize(("graph", "steps"), [(True, 2), (False, 3)])
def test_every_step_has_the_same_cudnn_flags(graph, steps):
    flags = []

    def loss(online, target, batch):
        flags.append((torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32))
        return DOUBLE_DQN(online, target, batch)

    follows_the_cpu(configure(), loss=loss, graph=graph)
    assert flags[2:] == [(True, False)] * steps  # The CPU's two come first, and then the warm-up.


# The rest plant faults, which the stand-in must catch.


class Fading:
    def schedule(self, updates):
        self.weight = 1 / (1 + updates)

    def __call__(self, online, target, batch):
        return DOUBLE_DQN(online, target, batch._replace(returns=self.weight * batch.returns))


def test_python_state_in_a_graph_is_caught():
    assert follows_the_cpu(configure(), loss=Fading(), graph=False)
    assert not follows_the_cpu(configure(), loss=Fading())


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: torch.tensor([1.0, 2.0], device=x.device),
        lambda x: torch.arange(2),
    ],
    ids=["item", "bool", "tolist", "cpu", "mask", "list", "no device"],
)
def test_a_step_that_involves_the_host_is_caught(fault):
    def loss(online, target, batch):
        fault(batch.returns)
        return DOUBLE_DQN(online, target, batch)

    with pytest.raises(DeviceError):
        follows_the_cpu(configure(), loss=loss, fetches=1)


def test_a_read_back_between_steps_is_caught(monkeypatch):
    monkeypatch.setattr(QNetwork, "calibrate", lambda _, observations: float(observations.sum()))
    with pytest.raises(DeviceError):
        follows_the_cpu(configure(), fetches=1)


@pytest.mark.parametrize("wait", ["Stream.wait_stream", "Event.wait", "Event.synchronize"])
def test_a_missing_wait_is_caught(wait, monkeypatch):
    monkeypatch.setattr(f"tests.stand_in_gpu.{wait}", lambda *_: None)
    assert not follows_the_cpu(configure(), fetches=4)
