"""Published curves, from CSV with the columns agent, game, frames and mean_score."""

import contextlib
import csv
import functools
import io
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from apex_actors import catalog
from apex_core.arrays import Array
from apex_core.errors import UsageError

_COLUMNS = "agent", "game", "frames", "mean_score"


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


def read_references(path: Path) -> list[Reference]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError as error:
        raise UsageError(f"{path} is not in UTF-8: {error}") from None
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return _parse([cell.strip() for cell in row] for row in reader if "".join(row).strip())
    except (UsageError, csv.Error) as error:
        raise UsageError(f"{path}, line {reader.line_num}: {error}") from None


def _parse(rows: Iterator[list[str]]) -> list[Reference]:
    header, points = [name.lower() for name in next(rows, [])], defaultdict(list)
    if missing := [name for name in _COLUMNS if name not in header]:
        raise UsageError(f"the first row must name the columns, and lacks {', '.join(missing)}")
    for cells in rows:
        if any(cells[len(header) :]):
            raise UsageError("it has more cells than the header")
        row = defaultdict(str, zip(header, cells, strict=False))
        key = row["agent"], row["source"], _protocol(row), _game(row["game"])
        points[key].append([_number(row, "frames"), _number(row, "mean_score")])
    if not points:
        raise UsageError("there is no row after the header")
    return [Reference(*key, np.array(sorted(each))) for key, each in points.items()]


def _protocol(row: dict[str, str]) -> str:
    """From its own column, or else from the end of the source's name, as in dopamine_sticky."""
    ending = row["source"].lower().rpartition("_")[2]
    return row["protocol"].lower() or (ending if ending in ("sticky", "noop") else "")


@functools.cache
def _game(name: str) -> str:
    with contextlib.suppress(UsageError):
        return name if ":" in name else catalog.resolve(name).game  # A file may import nothing.
    return name


def _number(row: dict[str, str], column: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(row[column])):
            return value
    raise UsageError(f"{column} is {row[column]!r}, which is not a plain number such as 1234.5")
