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

from apex_core.arrays import Array
from apex_dqn.analysis.curves import BINS, align, smooth
from apex_dqn.analysis.groups import REPEATS, Group, by_seed
from apex_dqn.analysis.references import Reference
from apex_dqn.analysis.runs import MOST_ROWS, Run
from apex_dqn.scores import intervals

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
    figure: Figure | None  # None if no run has anything to draw.


class _Series(NamedTuple):
    """Those of a group's runs on a game that have a value, and their curves."""

    group: Group
    runs: list[Run]
    curves: list[tuple[Array, Array]]

    @property
    def seeds(self) -> int:
        return len({run.config.seed for run in self.runs})

    @property
    def end(self) -> float:
        return float(max(x[-1] for x, _ in self.curves))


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
        yield _by_game(kind, groups, references if kind.name == "score-frames" else [])


def _by_game(kind: _Kind, groups: Sequence[Group], references: Sequence[Reference]) -> Plot:
    panels: dict[str, list[_Series]] = {}
    for game in sorted({game for group in groups for game in group.games}):
        for group in groups:
            if series := _series(group, game, kind.column, kind.axis):
                panels.setdefault(game, []).append(series)
    drawn = [series for panel in panels.values() for series in panel]
    shown = [reference for reference in references if reference.game in panels]
    notes = [_caption(kind, drawn)] if drawn else []
    if shown:
        notes.append(
            f"Grey curves are published figures, up to {_REFERENCE_REACH} times the runs' length."
        )
    if absent := _absent(groups, drawn):
        notes.append(f"Not drawn, since they have recorded no such value: {absent}.")
    if others := sorted({reference.game for reference in references} - panels.keys()):
        notes.append(f"Published curves with no run to stand beside here: {', '.join(others)}.")
    figure = _figure(kind, panels, shown) if panels else None
    return Plot(kind.name, kind.title, " ".join(notes), figure)


def _series(group: Group, game: str, column: str, axis: str) -> _Series | None:
    pairs = [(run, run.curve(column, axis)) for run in group.games.get(game, [])]
    if not (pairs := [(run, curve) for run, curve in pairs if curve[0].size]):
        return None
    return _Series(group, [run for run, _ in pairs], [curve for _, curve in pairs])


def _caption(kind: _Kind, drawn: Sequence[_Series]) -> str:
    fewest, most = (pick(series.seeds for series in drawn) for pick in (min, max))
    return (
        f"Protocol: {drawn[0].group.protocol}. Seeds: {fewest}{f' to {most}' * (most > fewest)} "
        f"for each curve. {REPEATS} {kind.note} Smoothing: each run is averaged within {BINS} "
        f"equal stretches, from at most {MOST_ROWS:,} evenly spaced rows. A bold line is the mean "
        "over seeds, where all its runs have values. A band is its 95% bootstrap interval. Thin "
        "lines and small dots are single runs: wherever there is no mean, and throughout where "
        f"there are under {_SEEDS_FOR_A_BAND_ALONE} seeds."
    )


def _absent(groups: Sequence[Group], drawn: Sequence[_Series]) -> str:
    folders, parts = {run.folder for series in drawn for run in series.runs}, []
    for group in groups:
        absent = [run.config for run in group.runs if run.folder not in folders]
        names = ", ".join(f"{config.env.game} seed {config.seed}" for config in absent)
        if absent:
            parts.append(f"{group.label} ({names if len(absent) < len(group.runs) else 'all'})")
    return "; ".join(parts)


def _figure(
    kind: _Kind, panels: dict[str, list[_Series]], references: Sequence[Reference]
) -> Figure:
    drawn = [series for panel in panels.values() for series in panel]
    protocol = drawn[0].group.protocol
    styles = {each.group.label: {"color": _colour(each.group.colour)} for each in drawn}
    if kind.name == "values":
        styles["returns obtained"] = {"color": "grey", "linestyle": "--", "linewidth": 1.2}
    for index, label in enumerate(dict.fromkeys(each.label(protocol) for each in references)):
        grey = str(0.1 + 0.25 * (index // len(_DASHES) % 3))
        styles[label] = {"color": grey, "linestyle": _DASHES[index % len(_DASHES)], "linewidth": 1}
    longest = max(series.end for series in drawn)
    unit, scale = ("hours", 3600) if longest > 3 * 3600 else ("minutes", 60)
    unit, scale = ("frames", 1) if kind.axis == "frames" else (unit, scale)

    figure, grid = _grid(len(panels), styles, unit, kind.y_label)
    for axes, (game, panel) in zip(grid, panels.items(), strict=True):
        axes.set_title(game)
        for series in panel:
            _draw(axes, series, scale)
            if kind.name == "values" and (
                returns := _series(series.group, game, "eval_return", kind.axis)
            ):
                _draw_returns(axes, returns)
        reach = _REFERENCE_REACH * max(series.end for series in panel)
        for each in references:
            if each.game == game:
                near = each.points[: max(1, np.searchsorted(each.points[:, 0], reach, "right"))]
                axes.plot(*near.T, marker="." * (len(near) == 1), **styles[each.label(protocol)])
    return figure


def _draw(axes: Axes, series: _Series, scale: float) -> None:
    colour, common = _colour(series.group.colour), align(series.curves)
    if common:
        x, seeds = common.x / scale, by_seed(series.runs, common.seeds)
        _line(axes, x, seeds.mean(0), color=colour, linewidth=1.8, zorder=3)
        if len(seeds) > 1:
            axes.fill_between(x, *intervals.of_mean(seeds), color=colour, alpha=0.15, linewidth=0)
    if len(series.runs) == 1:
        return
    thin = {"color": colour, "linewidth": 0.5 if common else 1, "markersize": 3, "alpha": 0.7}
    for x, y in (smooth(*curve) for curve in series.curves):
        parts = [np.full(len(x), True)]
        if common and series.seeds >= _SEEDS_FOR_A_BAND_ALONE:
            parts = [part for part in (x < common.x[0], x > common.x[-1]) if part.any()]
        for part in parts:
            _line(axes, x[part] / scale, y[part], **thin)


def _draw_returns(axes: Axes, series: _Series) -> None:
    style = {"color": _colour(series.group.colour), "linestyle": "--", "fillstyle": "none"}
    if common := align(series.curves):
        _line(axes, common.x, by_seed(series.runs, common.seeds).mean(0), linewidth=1.2, **style)
    else:
        for curve in series.curves:
            _line(axes, *smooth(*curve), linewidth=0.5, markersize=3, **style)


def _line(axes: Axes, x: Array, y: Array, **style: Any) -> None:
    axes.plot(x, y, marker="o" * (len(x) == 1), **style)  # A line of one point would not show.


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
