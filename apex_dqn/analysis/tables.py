"""The report's tables, as plain values for both the page and CSV."""

import csv
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apex_core.arrays import Array
from apex_dqn import intervals
from apex_dqn.analysis import aggregates
from apex_dqn.analysis.groups import Group
from apex_dqn.analysis.runs import LeftOut, Run
from apex_dqn.atari57 import RANDOM_AND_HUMAN, human_normalized

Cell = str | float | None

BOTTLENECKS = "actors", "replay", "learner"
_SCORES = "A run's score is its final evaluation, or its newest if it has not finished."


class Table(NamedTuple):
    name: str
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def as_csv(self) -> bytes:
        text = io.StringIO()
        csv.writer(text).writerows([list(map(_inert, row)) for row in (self.header, *self.rows)])
        return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel garbles accents.


def overall(groups: Sequence[Group]) -> Table:
    rows: list[list[Cell]] = []
    for group in groups:
        scored = {game: _scored(runs) for game, runs in group.games.items()}
        scored = {game: runs for game, runs in scored.items() if runs and game in RANDOM_AND_HUMAN}
        if runs := [run for each in scored.values() for run in each]:
            normalised = {
                game: np.array([human_normalized(game, run.score) for run in each])
                for game, each in scored.items()
            }
            estimates = aggregates.summarise(normalised).values()
            cells = [cell for each in estimates for cell in each or [None] * 3]
            rows.append([group.label, len(scored), len(runs), *_frames(runs), *cells])
    header = ["settings", "games", "runs", "fewest frames", "most frames"]
    header += [
        f"{name}{end}" for name in ("median", "IQM", "Atari-5") for end in ("", " low", " high")
    ]
    caption = (
        f"Protocol: {groups[0].protocol}. In percent: 0 is random play and 100 the human tester, "
        f"both measured with no-op starts. {_SCORES} IQM is the interquartile mean, and Atari-5 "
        "estimates the median of all 57 games. Low and high are a 95% bootstrap interval, with "
        "seeds drawn within each game; with few seeds it is too narrow. Compare only rows with the "
        "same games and frames."
    )
    return Table("overall", "Human-normalised scores", caption, header, rows)


def scores(groups: Sequence[Group]) -> Table:
    rows: list[list[Cell]] = []
    for game in sorted({game for group in groups for game in group.games}):
        for group in groups:
            if runs := _scored(group.games.get(game, [])):
                values = np.array([run.score for run in runs])
                ends = intervals.of_mean(values).tolist() if len(runs) > 1 else [None] * 2
                cells = [values.mean(), *ends, human_normalized(game, values.mean())]
                rows.append([game, group.label, len(runs), *_frames(runs), *cells])
    header = "game", "settings", "seeds", "fewest frames", "most frames", "mean", "low", "high"
    caption = (
        f"Protocol: {groups[0].protocol}. {_SCORES} The 95% interval is a bootstrap over seeds."
    )
    return Table("scores", "Scores by game", caption, (*header, "human-normalised %"), rows)


def throughput(groups: Sequence[Group]) -> Table:
    rows: list[list[Cell]] = []
    for group in groups:
        limits = np.array([limit for run in group.runs for limit in run.bottlenecks])
        if (learning := np.isin(limits, BOTTLENECKS)).any():
            names = "frames_per_s", "updates_per_s", "policy_lag_updates"
            columns = (np.concatenate([run.columns[n] for run in group.runs]) for n in names)
            shares = [100 * np.mean(limits[learning] == limit) for limit in BOTTLENECKS]
            rows.append([group.label, *(_median(each[learning]) for each in columns), *shares])
    header = ["settings", "frames/s", "updates/s", "policy lag, updates"]
    header += [f"% held up by {limit}" for limit in BOTTLENECKS]
    caption = "Medians and shares of the rows after warm-up, over all games and seeds."
    return Table("throughput", "Throughput and bottleneck", caption, header, rows)


def runs(groups: Sequence[Group]) -> Table:
    rows: list[list[Cell]] = [
        [
            *(str(run.folder), run.config.env.game, group.protocol, group.label),
            *(str(run.config.seed), run.state, run.frames, run.columns["wall_s"][-1] / 60),
            None if math.isnan(run.score) else run.score,
        ]
        for group in groups
        for run in group.runs
    ]
    header = "run", "game", "protocol", "settings", "seed", "state", "frames", "minutes", "score"
    return Table("runs", "Runs", _SCORES, header, rows)


def left_out(items: Sequence[LeftOut]) -> Table:
    rows = [[str(item.folder), item.reason] for item in items]
    caption = "These are in no figure and no other table."
    return Table("left-out", "Failed or unreadable runs", caption, ("run", "why"), rows)


def _scored(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if not math.isnan(run.score)]


def _frames(runs: Sequence[Run]) -> tuple[int, int]:
    return min(run.frames for run in runs), max(run.frames for run in runs)


def _median(values: Array) -> float | None:
    return float(np.median(known)) if (known := values[~np.isnan(values)]).size else None


def _inert(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
