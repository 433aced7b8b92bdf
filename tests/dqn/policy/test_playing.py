"""An evaluation on several cores."""

import os
import shutil
import signal
from pathlib import Path

import gymnasium
import psutil
import pytest

import apex_dqn
from apex_core.system.signals import StopRequested
from apex_dqn.policy import playing
from apex_dqn.policy.workers import Workers
from tests.dqn.policy import envs
from tests.processes import assert_all_end, family_of, is_alive, python
from tests.support import train, wait_until

UNGUARDED_SCRIPT = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
print("script ran", flush=True)
os.environ["TEST_CALLER"] = str(os.getpid())
import apex_dqn
from apex_dqn.policy import playing
playing.usable_cpus = lambda: 2
try:
    apex_dqn.evaluate(sys.argv[1], allow_import=True, quiet=True)
except KeyboardInterrupt:
    pass
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    settings = {"env.max_episode_frames": 10**6}
    train(folder, "tests.dqn.policy.envs:Scripted", settings, frames=8, evaluate=False)
    return folder


@pytest.fixture
def policy(run):
    return apex_dqn.load_policy(run)


@pytest.fixture
def events(tmp_path, monkeypatch):
    """Sets up two cores, and reads the game's log."""
    (log := tmp_path / "log").touch()
    monkeypatch.setenv("TEST_LOG", str(log))
    monkeypatch.setenv("TEST_CALLER", str(os.getpid()))
    monkeypatch.setattr(playing, "usable_cpus", lambda: 2)
    return lambda: log.read_text().splitlines()


def play(policy, say=lambda line: None, check_stop=lambda: None, **options):
    return playing.play(policy, playing.Series(episodes=6, seed=0, **options), say, check_stop)


def rename_game(policy, game):
    env = policy.info.env.model_copy(update={"game": game})
    policy.info = policy.info.model_copy(update={"env": env})


def wait_for_workers(children_before):
    workers = set(psutil.Process().children()) - children_before
    wait_until(lambda: not any(map(is_alive, workers)))


def assert_all_closed(events):
    for role in ("caller", "worker"):
        assert events.count(f"{role} closed") == events.count(f"{role} made") > 0


@pytest.mark.slow
def test_scores_do_not_depend_on_the_number_of_cores(tmp_path, monkeypatch):
    train(tmp_path, "breakout", {"eval.epsilon": 1}, frames=8, evaluate=False)
    policy, before = apex_dqn.load_policy(tmp_path), set(psutil.Process().children())
    monkeypatch.setattr(playing, "usable_cpus", lambda: 1)
    alone = apex_dqn.evaluate(tmp_path, episodes=5, seed=0).scores
    monkeypatch.setattr(playing, "usable_cpus", lambda: 2)
    series = playing.Series(episodes=5, seed=0)
    assert playing.play(policy, series, print, lambda: wait_for_workers(before)) == alone
    assert len(set(alone)) > 2
    first = apex_dqn.evaluate(tmp_path, episodes=3, seed=0)
    assert first.scores == alone[:3]
    assert min(first.scores) <= first.interval[0] < first.mean < first.interval[1]


@pytest.mark.slow
def test_a_worker_plays_all_that_a_busy_caller_leaves(policy, events, tmp_path, monkeypatch):
    shutil.copy(envs.__file__, tmp_path / "only_on_sys_path.py")
    monkeypatch.syspath_prepend(tmp_path)
    rename_game(policy, "only_on_sys_path:Scripted")
    alone, lines = play(policy, most_cpus=1), []

    def hold_the_first_step():
        wait_until(lambda: "worker closed" in events())

    monkeypatch.setattr(playing, "PROGRESS_PERIOD_S", 0)
    assert play(policy, lines.append, hold_the_first_step) == alone
    assert len(set(alone)) == 6
    assert events().count("worker began") == 5
    assert lines == ["Evaluating: 5 of 6 games, 6 frames"]
    assert_all_closed(events())


def test_a_short_evaluation_does_not_wait_for_workers(policy, events, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("import signal; signal.pause()")
    monkeypatch.syspath_prepend(tmp_path)
    before, workers = set(psutil.Process().children()), set()
    assert len(play(policy, check_stop=lambda: workers.update(psutil.Process().children()))) == 6
    assert len(workers - before) == 1
    assert_all_end(workers - before)


@pytest.mark.slow
def test_workers_close_their_games_when_the_caller_stops(policy, events, monkeypatch, capfd):
    def check_stop():
        if "worker began" in events():
            raise StopRequested

    monkeypatch.setenv("TEST_SCRIPT", "endless")
    before = psutil.Process().children()
    with pytest.raises(StopRequested):
        play(policy, check_stop=check_stop)
    assert set(psutil.Process().children()) <= set(before)
    assert_all_closed(events())
    assert not capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_an_unguarded_script_ends_its_workers_quietly(run, events, tmp_path, number):
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    environment = {"TEST_SCRIPT": "endless", "TEST_LOG": os.environ["TEST_LOG"]}
    with python(script, run, environment=environment | {"TMPDIR": str(tmp_path)}) as caller:
        wait_until(lambda: "worker began" in events() or caller.poll() is not None)
        workers = family_of(caller)
        os.killpg(caller.pid, number)
        assert_all_end(workers)
        assert caller.communicate() == ("script ran\n", "")
    assert events().count("worker closed") == events().count("worker made") == 1


@pytest.mark.slow
@pytest.mark.parametrize("role", ["caller", "worker"])
def test_an_environments_error_is_one_line(policy, events, monkeypatch, capfd, role):
    monkeypatch.setenv("TEST_SCRIPT", f"{role} fails")
    with pytest.raises(apex_dqn.RunError) as raised:
        play(policy)
    line = Path(envs.__file__).read_text().partition("raise KeyError")[0].count("\n") + 1
    assert str(raised.value) == f"KeyError: 'no such lever' (at {envs.__file__}, line {line})"
    assert f"{role} closed" in events()
    assert not capfd.readouterr().err


@pytest.mark.slow
def test_a_game_that_a_worker_drops_is_not_awaited(policy, events, monkeypatch):
    monkeypatch.setenv("TEST_SCRIPT", "worker exits")
    with pytest.raises(apex_dqn.RunError, match="exited in the middle"):
        play(policy)


@pytest.mark.parametrize(
    ("game", "cpus"), [("__main__:Mine", 2), ("Mine-v0", 2), ("tests.dqn.policy.envs:Scripted", 1)]
)
def test_local_games_and_one_cpu_start_no_worker(policy, events, monkeypatch, game, cpus):
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", envs.Scripted)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    monkeypatch.setattr("__main__.Mine", envs.Scripted, raising=False)
    monkeypatch.delattr(Workers, "start")
    rename_game(policy, game)
    assert len(play(policy, most_cpus=cpus)) == 6


@pytest.mark.slow
def test_a_variant_of_a_gymnasium_task_is_played_by_the_caller(tmp_path, events, monkeypatch):
    cart_pole = gymnasium.spec("CartPole-v1")
    short = gymnasium.envs.registration.EnvSpec(
        cart_pole.id, cart_pole.entry_point, max_episode_steps=3
    )
    monkeypatch.setitem(gymnasium.registry, short.id, short)
    train(tmp_path / "run", short.id, frames=8, evaluate=False)
    policy, before = apex_dqn.load_policy(tmp_path / "run"), set(psutil.Process().children())
    assert play(policy, check_stop=lambda: wait_for_workers(before)) == [3] * 6
