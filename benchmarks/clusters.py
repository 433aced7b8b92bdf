"""What a cluster's parts cost: the figures that docs/scaling.md sizes one from."""

import statistics
import time

import psutil

from benchmarks.figures import Figure, alternate, ratio
from benchmarks.replay import inserts_per_s, samples_per_s
from benchmarks.rigs import Recording, apex_launch, serve, training
from benchmarks.roles import playing
from tests.network import network, start_ray, wait_for_status
from tests.processes import MATCH

_WARM = "--set=replay.learning_starts_steps=2000", "--set=placement.metrics_period_s=1"
_ENDLESS = "--no-eval", "--frames=off", "--device=cpu", *_WARM


def _cpu_s(pid: int | None) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])


def costs(_: int) -> list[Figure]:
    """CPU time and bytes per transition, with the `apex` preset's calls."""
    figures = []
    for game in ("pong", "ms_pacman", "battle_zone"):
        launch = apex_launch(game)
        recording = Recording.of(launch, games=16, steps_each=640)
        with serve(launch, 1) as served:
            (shard,), (pid,) = served.shards, served.pids
            recording.fill(served.shards, 50_000)
            samples_per_s(served, 0.5)
            before = _cpu_s(pid)
            inserts_per_s(served, recording)
            per_insert = (_cpu_s(pid) - before) / shard.stats().inserted

            start, before, own_before = time.perf_counter(), _cpu_s(pid), _cpu_s(None)
            samples = samples_per_s(served) * (time.perf_counter() - start)
            parts, drawn = list(recording.cut()), shard.sample(2048)
            sent = sum(len(part.data) + part.priorities.nbytes for part in parts)
            measured = {
                "shard µs per insert": 1e6 * per_insert,
                "shard µs per sample": 1e6 * (_cpu_s(pid) - before) / samples,
                "learner's CPU µs per sample": 1e6 * (_cpu_s(None) - own_before) / samples,
                "bytes per insert": sent / sum(len(part.priorities) for part in parts),
                "bytes per sample": sum(array.nbytes for array in drawn[1:]) / 2048,
            }
        for games in (2, 16, 64):
            with playing(game, games) as steps_per_s:
                measured[f"frames/s of an actor with {games} games"] = 4 * steps_per_s()
        figures += [Figure(f"{game}, {name}", [value]) for name, value in measured.items()]
    return figures


def actors(_: int) -> list[Figure]:
    """The `apex` preset with 16 games for each actor."""
    figures = []
    for count in (1, 16):
        flags = "--preset=apex", f"--actors={count}", f"--set=env.games={16 * count}"
        with training("pong", *flags, *_ENDLESS, "--set=placement.learner_threads=1") as run:
            warm = run.wait_for(lambda row: row["updates"] > 10)
            pids = {role["role"]: role["pid"] for role in warm["roles"]}
            watched = run.process.pid, pids["learner"]
            before = [_cpu_s(pid) for pid in watched]
            row = run.wait_for(lambda row, warm=warm: row["wall_s"] > warm["wall_s"] + 30)
            launcher_s, learner_s = (_cpu_s(p) - s for p, s in zip(watched, before, strict=True))
            seconds, updates, frames = (row[n] - warm[n] for n in ("wall_s", "updates", "frames"))
            players = [role["pid"] for role in row["roles"] if role["role"] == "actor"]
            memories = [psutil.Process(pid).memory_full_info() for pid in players]
        measured = {
            "frames/s": frames / seconds,
            "MB of an actor's own": statistics.median(m.uss for m in memories) / 1e6,
            "MB resident in an actor": statistics.median(m.rss for m in memories) / 1e6,
            "launcher's share of a core": launcher_s / seconds,
            "learner's CPU ms per update": 1e3 * learner_s / updates,
            "policy lag in updates": row["policy_lag_updates"],
            "restarts": row["restarts"],
        }
        figures += [Figure(f"{count} actors, {name}", [value]) for name, value in measured.items()]
    return figures


def latency(repeats: int) -> list[Figure]:
    """The default preset on three hosts, with and without delay between every two. Needs root."""

    def rate(game: str, round_trip_s: float) -> float:
        with network(3, round_trip_s) as (_, (head, *workers)):
            flags = *start_ray(head, workers), *_ENDLESS, "--run-dir=/tmp/run"
            launcher, rows = head.start("apex", "train", game, *flags), [{"wall_s": 0}]
            for wait_s in (0, 8, 25):
                until = rows[-1]["wall_s"] + wait_s
                rows.append(
                    wait_for_status(
                        launcher,
                        head,
                        head.path("/tmp/run"),
                        lambda row, until=until: row["updates"] and row["wall_s"] > until,
                    )
                )
        first, last = rows[-2:]
        return (last["frames"] - first["frames"]) / (last["wall_s"] - first["wall_s"])

    figures = []
    for name, game in (("toy task", MATCH), ("Pong", "pong")):
        near, far = alternate(
            repeats,
            {
                f"{name}, no delay, frames/s": lambda game=game: rate(game, 0),
                f"{name}, 20 ms, frames/s": lambda game=game: rate(game, 0.02),
            },
        )
        figures += [near, far, ratio(f"{name}, 20 ms / none", far, near, 0.8)]
    return figures
