from pathlib import Path

import pytest

from apex_dqn.runtime import reports
from apex_dqn.training.notices import Notices
from tests.support import make_launch, start_inline

ROW = {"actors": 1, "shards_serving": 2, "unsent_steps": 0}
ROW |= {"replay_size": 0, "replay_bytes": 0, "replay_evicted_for_bytes": 0}


@pytest.fixture
def notices():
    launch = make_launch()
    return Notices(launch.config, launch.spec, Path())


@pytest.mark.parametrize(
    ("counts", "hindrance", "expected"),
    [
        ([0, 0, 0, 0, 0], None, ["Actors are slow"]),
        ([0, 9, 9, 9, 9], None, []),
        ([0, 9, 9, 9, 9], "cannot insert (why)", ["for 22 s. Actors cannot insert (why)."]),
        ([0, 1, 2, 3, 4], "cannot insert (why)", []),
    ],
)
def test_a_standstill_of_replay_is_told_once(notices, caplog, counts, hindrance, expected):
    for row, inserted in enumerate(counts):
        notices.check(ROW | {"wall_s": 11 * row}, inserted, hindrance)
    assert len(caplog.messages) == len(expected)
    assert all(part in message for part, message in zip(expected, caplog.messages, strict=True))


def test_an_actor_says_what_holds_it_up():
    cluster = start_inline()
    (actor,) = cluster.actors
    assert "no weights" in reports.from_actor(actor).hindrance
    cluster.learner.step()
    actor.step()
    assert reports.from_actor(actor).hindrance is None
    cluster.shards[1].release()
    while actor.writer.failure is None:
        actor.step()
    assert "it has not been configured" in reports.from_actor(actor).hindrance


def test_steps_that_no_shard_took_are_told(notices, caplog):
    for unsent in (5, 5, 12):
        notices.check(ROW | {"wall_s": 0, "unsent_steps": unsent}, 0, None)
    assert caplog.messages == ["7 steps were played and could not be sent to any shard."]
