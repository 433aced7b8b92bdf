from types import SimpleNamespace

import pytest

from apex_dqn.config.request import resolve
from apex_dqn.runtime.messages import ActorReport, LearnerReport
from apex_dqn.training import progress
from apex_dqn.training.progress import Counters, Progress


@pytest.mark.parametrize(
    ("inline", "for_actors_s", "for_replay_s", "bottleneck"),
    [
        (False, 1, 1, "learner"),
        (False, 3, 2, "actors"),
        (False, 2, 3, "replay"),
        (True, 4, 0, "learner"),
        (True, 6, 0, "actors"),
    ],
)
def test_the_bottleneck_of_ten_seconds(inline, for_actors_s, for_replay_s, bottleneck, monkeypatch):
    monkeypatch.setattr(progress, "time", clock := SimpleNamespace(monotonic=lambda: 0))
    run = Progress(resolve("pong", None, {"placement.inline": inline}), 4, Counters(), began=0)
    assert run.metrics([])["bottleneck"] == "warm-up"
    clock.monotonic = lambda: 10
    waits = {"waited_for_actors_s": for_actors_s, "waited_for_replay_s": for_replay_s}
    run.add(LearnerReport(warming_up=False, **waits))
    assert run.metrics([])["bottleneck"] == bottleneck


@pytest.mark.parametrize(("average", "lag"), [("off", 10), (200, 10 + 199)])
def test_the_policy_lag_includes_that_of_the_moving_average(average, lag):
    run = Progress(resolve("pong", None, {"learner.average_updates": average}), 4, Counters(), 0)
    run.add(LearnerReport(updates=9010))
    run.add(ActorReport(steps=1, episodes=[], weights_update=9000, scalars={}))
    assert run.metrics([])["policy_lag_updates"] == lag
