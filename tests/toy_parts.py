"""A user's own network and losses."""

import math
import os
from pathlib import Path

import threadpoolctl
import torch
from torch import nn

from apex_core.nn.losses import QLearningLoss, half_square
from apex_core.nn.targets import double_q


class Torso(nn.Module):
    def __init__(self, observation, config, features):
        super().__init__()
        self.linear = nn.Linear(observation.stack * math.prod(observation.shape), features)

    def forward(self, observations):
        return self.linear(observations.flatten(1).float()).tanh()


def halved_loss(online, target, batch):
    output = QLearningLoss(half_square, double_q)(online, target, batch)
    return output._replace(losses=output.losses / 2)


def exploding_loss(online, target, batch):
    output = halved_loss(online, target, batch)
    return output._replace(losses=output.losses * torch.inf)


def counted_loss(online, target, batch, log):
    with Path(log).open("a") as file:
        file.write(".")
    return halved_loss(online, target, batch)


def noting_threads(errors, log):
    """A priority rule that notes the sizes of its process's thread pools."""
    if not (file := Path(f"{log}{os.getpid()}")).exists():
        pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        file.write_text(str({torch.get_num_threads(), *pools}))
    return abs(errors) + 1e-6
