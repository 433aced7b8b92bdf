import numpy as np
import pytest

from apex_core.config import ReturnsConfig
from apex_core.experience.chunks import LIFE_LOST, PLAYED, TERMINATED, TRUNCATED
from apex_core.experience.returns import fold
from tests.support import NUMBERS

GO, DIE, END, CUT = PLAYED, PLAYED | LIFE_LOST, PLAYED | TERMINATED, PLAYED | TRUNCATED


@pytest.mark.parametrize(
    ("flags", "settings", "expected"),
    [
        ([GO, GO, GO], {}, (4 - 1 + 2, 0.125)),
        ([GO, GO, GO], {"clip_rewards": True}, (1 - 0.5 + 0.25, 0.125)),
        ([GO, END, 0], {}, (4 - 1, 0)),
        ([GO, CUT, 0], {}, (4 - 1, 0.25)),
        ([CUT, 0, 0], {}, (4, 0.5)),
        ([DIE, GO, GO], {}, (4 - 1 + 2, 0.125)),
        ([DIE, GO, GO], {"life_loss_ends_return": True}, (4, 0)),
    ],
)
def test_windows_worked_by_hand(flags, settings, expected):
    windows = np.zeros((1, 3), NUMBERS.step_dtype)
    windows["flags"], windows["reward"] = flags, [4, -2, 8]
    plain = {"gamma": 0.5, "clip_rewards": False, "life_loss_ends_return": False}
    returns, discounts = fold(windows, ReturnsConfig(**plain | settings))
    assert (returns[0], discounts[0]) == expected
