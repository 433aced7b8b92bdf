"""95% percentile bootstrap intervals. The draws are seeded, so an interval repeats exactly."""

from collections.abc import Callable, Sequence

import numpy as np

from apex_core.arrays import Array

DRAWS = 2000


def of_mean(samples: Array) -> Array:
    """Low and high [2, ...] for the mean over the first axis."""
    count = len(samples)
    random, means = np.random.default_rng(0), []
    for _ in range(DRAWS // 100):  # In parts, which bounds the memory.
        weights = random.multinomial(count, np.full(count, 1 / count), 100)
        means.append(weights @ samples / count)
    return _ends(np.concatenate(means))


def stratified(strata: Sequence[Array], statistic: Callable[[list[Array]], Array]) -> Array:
    """Draws within each stratum (Agarwal et al. 2021). `statistic` gets [draws, size]."""
    random = np.random.default_rng(0)
    return _ends(statistic([random.choice(each, (DRAWS, len(each))) for each in strata]))


def _ends(estimates: Array) -> Array:
    ends: Array = np.percentile(estimates, [2.5, 97.5], axis=0)
    return ends
