"""Tells a copy of a run's folder, whenever it was made, from a repeat of the run."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Sequence

from apex_dqn.analysis.runs import LeftOut, Run
from apex_dqn.run.folder import RunFolder


def without_copies(runs: Sequence[Run]) -> tuple[list[Run], list[LeftOut]]:
    """Of a run's copies, the one that got furthest is kept."""
    originals: dict[str, list[Run]] = defaultdict(list)
    copies = {}
    for run in sorted(runs, key=_rank):
        alike = originals[run.config.model_dump_json()]
        if original := next((other for other in alike if _is_copy(run, other)), None):
            copies[run.folder] = LeftOut(run.folder, f"it is a copy of {original.folder}")
        else:
            alike.append(run)
    return [run for run in runs if run.folder not in copies], list(copies.values())


def _rank(run: Run) -> tuple[int, bool, bool]:
    """Among equals, one that is still in its sweep is first: it is grouped with the sweep's."""
    return -run.frames, run.final_score is None, run.requested == run.config


def _is_copy(run: Run, original: Run) -> bool:
    if _id(run) != _id(original):
        return False
    if _id(run) and run.frames < original.frames:
        return True  # A resume may have cut the original's record back to a checkpoint since.
    record, whole = (RunFolder(each.folder).metrics.read_bytes() for each in (run, original))
    return whole.startswith(record) and run.final_score in (None, original.final_score)


def _id(run: Run) -> str | None:
    with contextlib.suppress(OSError, ValueError, KeyError):
        return str(json.loads(RunFolder(run.folder).identity.read_text())["id"])
    return None
