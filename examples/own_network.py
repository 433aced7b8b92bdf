"""A torso of your own, under the usual head. From this folder:

apex train CartPole-v1 --set network.torso=own_network:Residual --set network.torso_args.blocks=3
"""

import math

from torch import nn


class Residual(nn.Module):
    cuda_graph_safe = True  # Its forward pass reads no Python state that changes.

    def __init__(self, observation, config, features, blocks=2):
        super().__init__()
        self.first = nn.Linear(observation.stack * math.prod(observation.shape), features)
        self.blocks = nn.ModuleList(nn.Linear(features, features) for _ in range(blocks))

    def forward(self, observations):
        x = self.first(observations.flatten(1).float())
        for block in self.blocks:
            x = x + block(x.relu())
        return x
