"""Published curves, from CSV with the columns agent, game, frames and mean_score."""

import contextlib
import csv
import functools
import io
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from apex_core.arrays import Array
from apex_core.errors import UsageError
from apex_dqn.analysis.game_names import game_named

_COLUMNS = "agent", "game", "frames", "mean_score"
_PROTOCOLS = {"sticky": "sticky(actions?)?", "noop": "noops?(starts?)?"}
_FRACTION = re.compile(r"[-+]?\d*([.,])\d+")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

_Row = defaultdict[str, str]


class Reference(NamedTuple):
    agent: str
    source: str
    protocol: str  # Empty if the file does not say.
    game: str
    points: Array  # [points, 2]: frames, score

    def label(self, protocol: str) -> str:
        """Beside runs under `protocol`."""
        notes = [self.source] if self.source else []
        if self.protocol != protocol:
            notes.append(
                f"OTHER PROTOCOL: {self.protocol}" if self.protocol else "PROTOCOL UNKNOWN"
            )
        return f"{self.agent} ({'; '.join(notes)})" if notes else self.agent


def read_references(path: Path, played: Collection[str] = ()) -> list[Reference]:
    """`played` are the games of the runs."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError as error:
        raise UsageError(f"{path} is not in UTF-8: {error}") from None
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    try:
        return _curves(list(_rows(text, delimiter)), delimiter, played)
    except UsageError as error:
        raise UsageError(f"{path}, {error}") from None


@contextlib.contextmanager
def _on_line(number: int) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"line {number}: {error}") from None


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # Unless it is strict, a quote that is never closed swallows the rows after it.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(cells := [_tidy(cell) for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"line {line}: check its quotes: {error}") from None


def _tidy(cell: str) -> str:
    """Text that looks the same is made the same."""
    words = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").split()
    return "".join(filter(str.isprintable, " ".join(words)))


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, _Row]]:
    (line, names), *rest = list(_lines(text, delimiter)) or [(1, [])]
    header = [re.sub("[ -]", "_", name.lower()) for name in names]
    with _on_line(line):
        if missing := [name for name in _COLUMNS if name not in header]:
            raise UsageError(f"the first row must name the columns, and lacks {', '.join(missing)}")
        if twice := [name for name in (*_COLUMNS, "source", "protocol") if header.count(name) > 1]:
            raise UsageError(f"there is more than one column {twice[0]}")
        if not rest:
            raise UsageError("there is no row after the header")
    for line, cells in rest:
        row = defaultdict(str, zip(header, cells, strict=False))
        with _on_line(line):
            if any(cells[len(header) :]):
                raise UsageError("it has more cells than the header")
            if empty := [name for name in _COLUMNS if not row[name]]:
                raise UsageError(f"{empty[0]} is empty")
        yield line, row


def _curves(
    rows: Sequence[tuple[int, _Row]], delimiter: str, played: Collection[str]
) -> list[Reference]:
    game = functools.cache(lambda name: game_named(name, played))
    mark = _decimal_mark([row["mean_score"] for _, row in rows], delimiter)
    spellings: dict[str, str] = {}  # "DQN" and "dqn" are one curve, under the first spelling.
    curves: dict[tuple[str, str, str, str], dict[float, float]] = defaultdict(dict)
    for line, row in rows:
        agent, source = (
            spellings.setdefault(name.casefold().rstrip("."), name)
            for name in (row["agent"], row["source"])
        )
        with _on_line(line):
            points = curves[agent, source, _protocol(row), game(row["game"])]
            frames, score = _frames(row), _number(row, "mean_score", mark)
            if points.setdefault(frames, score) != score:
                raise UsageError(
                    f"{agent} has another score on {row['game']} at {row['frames']} frames "
                    "already; give one mean, or name the agents or sources apart"
                )
    return [Reference(*key, np.array(sorted(each.items()))) for key, each in curves.items()]


def _protocol(row: _Row) -> str:
    """From its own column, or else from the end of the source's name, as in dopamine_sticky."""
    typed = row["protocol"] or row["source"].rpartition("_")[2]
    for protocol, pattern in _PROTOCOLS.items():
        if re.fullmatch(pattern, re.sub("[-_ ]", "", typed.lower())):
            return protocol
    return row["protocol"].lower()


def _decimal_mark(cells: Sequence[str], delimiter: str) -> str | None:
    """None if nothing tells. Spreadsheets that write semicolons often mean 1234 by 1.234."""
    telling = (_FRACTION.fullmatch(cell) for cell in cells if not _MAYBE_THOUSANDS.fullmatch(cell))
    marks = {fraction[1] for fraction in telling if fraction}
    if len(marks) == 1:
        return marks.pop()
    return None if delimiter == ";" else "."


def _frames(row: _Row) -> float:
    frames = _number(row, "frames", None)
    if frames < 0 or not frames.is_integer():
        raise UsageError(f"frames is {row['frames']!r}, which is not a count such as 1500000")
    return frames


def _number(row: _Row, column: str, mark: str | None) -> float:
    text = row[column]
    if _MAYBE_THOUSANDS.fullmatch(text) and not (mark and mark in text):
        raise UsageError(
            f"{column} is {text!r}, which could be thousands or a fraction; write thousands with "
            "no separator, and fractions with another number of decimals"
        )
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(text.replace(mark or ".", "."))):
            return value
    raise UsageError(f"{column} is {text!r}, which is not a plain number such as 1234.5")
