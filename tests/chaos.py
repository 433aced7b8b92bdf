"""Trains while random roles are killed or frozen. `make chaos` runs it on Pong."""

import contextlib
import itertools
import json
import random
import signal
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from apex_dqn.run import status
from tests.processes import apex, family_of, is_alive, private_bytes, roles_of
from tests.support import QUICK, read_rows

_LAST_FAULT_PROGRESS = 0.9


@dataclass
class Outcome:
    exit_code: int = -1
    minutes: float = 0
    replaced_after_s: list[float] = field(default_factory=list)  # For each fault.
    memory_bytes: list[tuple[float, int]] = field(default_factory=list)  # By progress.
    processes_left: int = 0
    samples_per_insert: float = 0
    score: float = 0

    def memory_growth(self):
        """From the second quarter of the run, when replay is full, to the last."""
        early, late = (
            statistics.median(size for at, size in self.memory_bytes if start <= at < start + 0.25)
            for start in (0.25, 0.75)
        )
        return late / early - 1


def _victims(names, seed):
    """In shuffled rounds, so that every role meets both faults."""
    faults = list(itertools.product(names, (signal.SIGKILL, signal.SIGSTOP)))
    generator = random.Random(seed)
    while True:
        yield from generator.sample(faults, len(faults))


def run(command, folder, faults, seed=0):
    """Faults are spread evenly over the budget, and do not wait for earlier ones to be mended."""
    outcome, began, struck, seen = Outcome(), time.monotonic(), {}, set()
    victims = victim = None
    with command as launcher:
        while launcher.poll() is None:
            time.sleep(0.2)
            row = status.read(folder) if (folder / "status.json").exists() else {}
            if row.get("state") != "running":
                continue
            roles = roles_of(row)
            for name, (pid, when) in list(struck.items()):
                if roles[name]["working"] and roles[name]["pid"] != pid:
                    outcome.replaced_after_s.append(time.monotonic() - when)
                    del struck[name]
            with contextlib.suppress(psutil.NoSuchProcess):
                seen.update(family := [psutil.Process(launcher.pid), *family_of(launcher)])
                if not struck:
                    outcome.memory_bytes.append((row["progress"], sum(map(private_bytes, family))))

            victims = victims or _victims(sorted(roles), seed)
            name, fault = victim = victim or next(victims)
            dealt = len(outcome.replaced_after_s) + len(struck)
            due = dealt < faults and row["progress"] >= _LAST_FAULT_PROGRESS * (dealt + 1) / faults
            if due and name not in struck and roles[name]["working"]:
                psutil.Process(roles[name]["pid"]).send_signal(fault)
                struck[name], victim = (roles[name]["pid"], time.monotonic()), None
        outcome.exit_code, outcome.minutes = launcher.returncode, (time.monotonic() - began) / 60
        assert outcome.exit_code == 0, launcher.stderr.read()

    psutil.wait_procs(seen, timeout=1)
    outcome.processes_left = sum(map(bool, map(is_alive, seen)))
    rows = [row for row in read_rows(folder / "metrics.jsonl") if row["updates"]]
    samples, steps = (rows[-1][name] - rows[0][name] for name in ("samples", "steps"))
    outcome.samples_per_insert = samples / steps
    outcome.score = json.loads((folder / "final_eval.json").read_text())["mean"]
    return outcome


def main():
    periods = "--set=placement.checkpoint_period_s=30", "--set=placement.metrics_period_s=1"
    with tempfile.TemporaryDirectory() as folder:
        command = apex("train", "pong", "--run-dir", folder, *periods, quiet=True)
        outcome = run(command, Path(folder), faults=36)
    ratio = outcome.samples_per_insert / QUICK.replay.samples_per_insert
    checks = [
        ("faults mended", len(outcome.replaced_after_s), 30, 36),
        ("slowest replacement, s", max(outcome.replaced_after_s), 0, 30),
        ("minutes", outcome.minutes, 0, 45),
        ("samples per insert / the setting", ratio, 0.95, 1.05),
        ("memory growth", outcome.memory_growth(), -1, 0.1),
        ("processes left", outcome.processes_left, 0, 0),
        ("score", outcome.score, 10, 21),
    ]
    for name, value, least, most in checks:
        print(f"{name:<34}{value:8.2f}  {'ok' if least <= value <= most else 'FAILED'}")
    sys.exit(not all(least <= value <= most for _, value, least, most in checks))


if __name__ == "__main__":
    main()
