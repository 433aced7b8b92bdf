"""A user's own network and losses."""

import math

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
