"""A priority rule of your own, for both the actors and the learner. From this folder:

apex train pong --set replay.priority_rule=own_priorities:clipped --set replay.priority_args.most=2
"""

import numpy as np

import apex_dqn


def clipped(errors, least=0.01, most=1.0):
    """No transition is forgotten, and no outlier takes over."""
    apex_dqn.log("clipped_share", np.mean(np.abs(errors) > most))
    return np.abs(errors).clip(least, most)
