"""Shows a run's metrics: a live panel on a terminal, and plain lines anywhere else."""

import contextlib
import datetime
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, cast

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from apex_dqn.scores.text import score_text

Show = Callable[[Mapping[str, Any]], None]


def figures(row: Mapping[str, Any]) -> dict[str, str]:
    def number(name: str, form: str) -> str:
        return "-" if row[name] is None else format(row[name], form)

    def score(name: str) -> str:
        return "-" if row[name] is None else score_text(row[name])

    left, playing = row["seconds_left"], row.get("evaluating")
    return {
        "frames": f"{row['frames']:,} ({row['progress']:.0%})",
        "time left": "-" if left is None else str(datetime.timedelta(seconds=left)),
        "actors": str(row.get("actors", "-")),
        "score": score("score") + (f" (next: {playing})" if playing else ""),
        "train score": score("train_score"),
        "frames/s": number("frames_per_s", ",.0f"),
        "updates/s": number("updates_per_s", ",.1f"),
        "samples/insert": number("samples_per_insert", ".2f"),
        "policy lag": number("policy_lag_updates", ",.0f"),
        "bottleneck": row["bottleneck"],
    }


def line(row: Mapping[str, Any]) -> str:
    return " | ".join(f"{label} {value}" for label, value in figures(row).items())


def panel(row: Mapping[str, Any]) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    for style in ("dim", "bold") * 2:
        table.add_column(style=style)
    items = list(figures(row).items())
    for left, right in zip(items[:5], items[5:], strict=True):
        table.add_row(*left, *right)
    whole = Table.grid()
    whole.add_row(ProgressBar(total=1, completed=row["progress"], width=60))
    whole.add_row(table)
    return whole


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__(logging.INFO)
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(record.getMessage())


class _FileHandler(logging.FileHandler):
    """A full disk is reported once, by whatever had more to lose than a log."""

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        pass

    def close(self) -> None:
        with contextlib.suppress(OSError):
            super().close()


class _Output:
    """Standard output, which may go away while the run has yet to be saved.

    A terminal can be closed, and Ctrl-C also ends a `tee` that reads it.
    """

    def __init__(self) -> None:
        self._stream = sys.stdout

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            with open(os.devnull, "w") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def display(log_file: Path, quiet: bool) -> Iterator[Show]:
    """Shows rows and the launcher's log messages. The file gets the debug messages too."""
    plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
    console = Console(file=cast(IO[str], _Output()), quiet=quiet, soft_wrap=True, **plain)
    to_file = _FileHandler(log_file, encoding="utf-8")
    to_file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log = logging.getLogger("apex_dqn")
    log.setLevel(logging.DEBUG)
    log.propagate = False
    log.handlers = [to_file, _ConsoleHandler(console)]
    try:
        if console.is_terminal:
            with Live(console=console, auto_refresh=False) as live:
                yield lambda row: live.update(panel(row), refresh=True)
        else:
            yield lambda row: console.print(line(row))
    finally:
        log.handlers, log.propagate = [], True
        to_file.close()
