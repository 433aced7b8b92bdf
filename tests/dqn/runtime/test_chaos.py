import subprocess

import pytest

from tests import chaos
from tests.processes import MATCH, apex_train


@pytest.mark.ray
@pytest.mark.timeout(400)
def test_a_toy_task_is_learned_through_chaos(tmp_path):
    arguments = "--actors=1", "--frames=150k", "--set=placement.checkpoint_period_s=2"
    command = apex_train(MATCH, tmp_path, *arguments, stdout=subprocess.DEVNULL)
    outcome = chaos.run(command, tmp_path, faults=6)
    assert len(outcome.replaced_after_s) >= 4
    assert outcome.processes_left == 0
    assert outcome.samples_per_insert == pytest.approx(1, rel=0.05)
    assert outcome.score > 19
