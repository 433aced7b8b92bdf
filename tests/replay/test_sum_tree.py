import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from apex_replay.sum_tree import SumTree


@given(st.integers(1, 600), st.lists(st.tuples(st.integers(0, 599), st.integers(0, 9)), min_size=1))
def test_it_agrees_with_a_running_sum(capacity, updates):
    tree, masses = SumTree(capacity), np.zeros(capacity)
    indices, values = np.array(updates).T
    tree.set(indices % capacity, values)
    for index, value in updates:
        masses[index % capacity] = value
    assert tree.total == masses.sum()
    targets = np.arange(tree.total) + 0.5
    expected = np.searchsorted(masses.cumsum(), targets)
    np.testing.assert_array_equal(tree.find(targets / tree.total), expected)


def test_ten_million_wild_updates_leave_it_exact():
    random, tree = np.random.default_rng(0), SumTree(5000)
    for _ in range(1000):
        tree.set(3 * random.integers(1, 1000, size=10_000), 10 ** random.uniform(-6, 6, 10_000))
    assert math.isclose(tree.total, math.fsum(tree.masses), rel_tol=1e-9)
    fractions = np.append(random.random(100_000), [0, 1 - 2**-53, 1])
    assert (tree.masses[tree.find(fractions)] > 0).all()

    # A sum kept by differences would now be nothing but the rounding errors of its large past.
    tree.set(np.flatnonzero(tree.masses), 1e-6)
    assert math.isclose(tree.total, 999e-6, rel_tol=1e-9)
