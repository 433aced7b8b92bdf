"""The report's figures. Each is for one protocol, and most have a panel for each game."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from apex_dqn import intervals
from apex_dqn.analysis.curves import BINS, Curves, align
from apex_dqn.analysis.groups import Group
from apex_dqn.analysis.references import Reference
from apex_dqn.analysis.runs import MOST_ROWS

STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # Labels are users' text.
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # Searching for a free place takes most of a panel's time.
    "axes.formatter.useoffset": False,
}

_SEEDS_FOR_A_BAND_ALONE = 5
_REFERENCE_REACH = 2.6  # Times the runs' length, so that a long reference does not dwarf them.
_DASHES = [(0, (4, 2)), (0, (1, 1.5)), (0, (6, 2, 1, 2))]
_WIDTH, _LEGEND_ROW = 11.0, 0.19  # In inches.


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure


class _Kind(NamedTuple):
    name: str
    title: str
    column: str
    axis: str
    y_label: str
    note: str


_EVALUATIONS = "Evaluations during the run, and the final one."
_KINDS = (
    _Kind("score-frames", "Score against frames", "score", "frames", "score", _EVALUATIONS),
    _Kind("score-time", "Score against wall time", "score", "wall_s", "score", _EVALUATIONS),
    _Kind(
        *("train-score", "Training score", "train_score", "frames", "training score"),
        "The actors' recent near-greedy games, of which there are more than of evaluations.",
    ),
    _Kind(
        *("values", "Q-values against the returns obtained", "eval_q_value", "frames", "value"),
        "Solid: the mean Q-value of the actions taken in evaluations. Dashed: the mean discounted "
        "return that followed them, with rewards clipped and lives counted as in learning.",
    ),
)


def plots(groups: Sequence[Group], references: Sequence[Reference]) -> Iterator[Plot]:
    for kind in _KINDS:
        if plot := _by_game(kind, groups, references if kind.name == "score-frames" else []):
            yield plot


def _by_game(kind: _Kind, groups: Sequence[Group], references: Sequence[Reference]) -> Plot | None:
    panels: dict[str, list[tuple[Group, Curves]]] = {}
    for game in sorted({game for group in groups for game in group.games}):
        for group in groups:
            if curves := _curves(group, game, kind.column, kind.axis):
                panels.setdefault(game, []).append((group, curves))
    if not panels:
        return None
    protocol, drawn = groups[0].protocol, [pair for panel in panels.values() for pair in panel]
    styles = {group.label: {"color": _colour(group.colour)} for group, _ in drawn}
    if kind.name == "values":
        styles["returns obtained"] = {"color": "grey", "linestyle": "--", "linewidth": 1.2}
    references = [reference for reference in references if reference.game in panels]
    for index, label in enumerate(dict.fromkeys(each.label(protocol) for each in references)):
        grey = str(0.1 + 0.25 * (index // len(_DASHES) % 3))
        styles[label] = {"color": grey, "linestyle": _DASHES[index % len(_DASHES)], "linewidth": 1}
    longest = max(curves.x[-1] for _, curves in drawn)
    unit, scale = ("hours", 3600) if longest > 3 * 3600 else ("minutes", 60)
    unit, scale = ("frames", 1) if kind.axis == "frames" else (unit, scale)

    figure, grid = _grid(len(panels), styles, unit, kind.y_label)
    for axes, (game, panel) in zip(grid, panels.items(), strict=True):
        axes.set_title(game)
        for group, curves in panel:
            _draw(axes, curves.x / scale, curves.seeds, _colour(group.colour))
            if kind.name == "values" and (got := _curves(group, game, "eval_return", kind.axis)):
                axes.plot(got.x, got.seeds.mean(0), "--", color=_colour(group.colour), lw=1.2)
        reach = _REFERENCE_REACH * max(curves.x[-1] for _, curves in panel)
        for each in references:
            if each.game == game:
                near = each.points[: max(1, np.searchsorted(each.points[:, 0], reach, "right"))]
                axes.plot(*near.T, marker="." * (len(near) == 1), **styles[each.label(protocol)])
    fewest, most = (pick(len(curves.seeds) for _, curves in drawn) for pick in (min, max))
    caption = (
        f"Protocol: {protocol}. Seeds: {fewest}{f' to {most}' * (most > fewest)} for each curve. "
        f"{kind.note} Smoothing: each seed is averaged within {BINS} equal stretches, from at most "
        f"{MOST_ROWS:,} evenly spaced rows. A bold line is the mean, and ends with its shortest "
        "seed. A band is its 95% bootstrap interval. Thin lines are single seeds, where there are "
        f"under {_SEEDS_FOR_A_BAND_ALONE}."
    )
    caption += " Grey curves are published figures." if references else ""
    return Plot(kind.name, kind.title, caption, figure)


def _curves(group: Group, game: str, column: str, axis: str) -> Curves | None:
    return align([run.curve(column, axis) for run in group.games.get(game, [])])


def _draw(axes: Axes, x: Any, seeds: Any, colour: Any) -> None:
    dot = "o" if len(x) == 1 else ""
    axes.plot(x, seeds.mean(0), color=colour, linewidth=1.8, marker=dot, zorder=3)
    if len(seeds) > 1:
        axes.fill_between(x, *intervals.of_mean(seeds), color=colour, alpha=0.15, linewidth=0)
        if len(seeds) < _SEEDS_FOR_A_BAND_ALONE:
            axes.plot(x, seeds.T, color=colour, linewidth=0.5, marker=dot, markersize=2, alpha=0.7)


def _colour(index: int) -> Any:
    return matplotlib.colormaps["tab20"]((2 * index + index // 10) % 20)


def _grid(
    count: int, legend: dict[str, Any], x_label: str, y_label: str
) -> tuple[Figure, list[Axes]]:
    """Laid out by hand: Matplotlib's own layout would take seconds for 57 panels."""
    columns = count if count < 4 else 2 if count == 4 else 3 if count < 10 else 5
    rows, width = math.ceil(count / columns), _WIDTH * (0.65 if count == 1 else 1)
    labels = [textwrap.fill(label, int(13 * width)) for label in legend]
    legend_columns = max(1, min(3, int(13 * width) // (max(map(len, labels)) + 8)))
    lines = sum(label.count("\n") + 1 for label in labels)
    top, bottom = 0.5 + _LEGEND_ROW * math.ceil(lines / legend_columns), 0.55
    height = top + bottom + rows * min(3.4, 0.75 * width / columns + 0.2)
    figure = Figure((width, height))
    margins = {"left": 0.8 / width, "right": 1 - 0.2 / width, "bottom": bottom / height}
    cells = figure.add_gridspec(
        rows, columns, top=1 - top / height, hspace=0.4, wspace=0.28, **margins
    )
    grid = [figure.add_subplot(cells[index]) for index in range(count)]
    for axes in grid:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(3 if columns > 3 else 6, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(_short_number)
            axis.set_label_coords(0, 0)  # They have no labels, so spare the search for a place.
    figure.supxlabel(x_label, y=0.08 / height, fontsize=10)
    figure.supylabel(y_label, x=0.08 / width, fontsize=10)
    handles = [Line2D([], [], **style) for style in legend.values()]
    figure.legend(handles, labels, loc="upper center", ncols=legend_columns, frameon=False)
    return figure, grid


def _short_number(value: float, _: object) -> str:
    return EngFormatter(sep="")(value) if abs(value) >= 10_000 else f"{value:.6g}"
