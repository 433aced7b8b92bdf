"""What a benchmark returns, and how it is shown."""

import json
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from rich.console import Console
from rich.table import Table

from apex_core.system.cpus import usable_cpus

RESULTS = Path(__file__).parent / "results"


@dataclass
class Figure:
    name: str
    runs: list[float]
    at_least: float | None = None
    at_most: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.runs)

    def verdict(self) -> str:
        if self.at_least is not None:
            return f"≥ {self.at_least:g}: {'met' if self.median >= self.at_least else 'MISSED'}"
        if self.at_most is not None:
            return f"≤ {self.at_most:g}: {'met' if self.median <= self.at_most else 'MISSED'}"
        return ""


def alternate(repeats: int, measures: Mapping[str, Callable[[], float]]) -> list[Figure]:
    """Take the measures in turn, so that a machine that drifts treats them alike."""
    rounds = [[measure() for measure in measures.values()] for _ in range(repeats)]
    return [Figure(name, [row[i] for row in rounds]) for i, name in enumerate(measures)]


def ratio(name: str, ours: Figure, theirs: Figure, at_least: float | None = None) -> Figure:
    return Figure(name, [a / b for a, b in zip(ours.runs, theirs.runs, strict=True)], at_least)


def rate(work: Callable[[], float], seconds: float) -> float:
    """Units per second, after warm-up. `work` does a little, and returns how many units."""
    for length in (seconds / 5, seconds):
        start, units = time.perf_counter(), 0.0
        while (elapsed := time.perf_counter() - start) < length:
            units += work()
    return units / elapsed


def report(name: str, figures: Iterable[Figure]) -> None:
    table, rows = Table(name, "median", "runs", "target", box=None), []
    for figure in figures:
        runs = figure.runs if len(figure.runs) < 8 else [min(figure.runs), max(figure.runs)]
        shown = (", " if runs is figure.runs else " to ").join(map(_number, runs))
        table.add_row(figure.name, _number(figure.median), shown, figure.verdict())
        rows.append(asdict(figure) | {"median": figure.median})
    Console(width=130, markup=False).print(table, "")
    machine = {
        "platform": platform.platform(),
        "cpus": usable_cpus(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "torch": torch.__version__,
    }
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps({**machine, "figures": rows}, indent=2))


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"
