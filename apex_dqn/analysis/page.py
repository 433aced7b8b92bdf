"""One HTML file that needs no other, and the same figures and tables as files of their own."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from apex_core.errors import UsageError
from apex_core.system.files import write_whole, writing
from apex_dqn.analysis import figures, tables
from apex_dqn.analysis.copies import without_copies
from apex_dqn.analysis.figures import Plot
from apex_dqn.analysis.groups import REPEATS, group_runs
from apex_dqn.analysis.references import read_references
from apex_dqn.analysis.runs import read_runs
from apex_dqn.analysis.tables import Cell, Table
from apex_dqn.scores.text import score_text

_PROTOCOLS = {
    "sticky": "Atari with sticky actions",
    "noop": "Atari with no-op starts",
    "gymnasium": "Gymnasium environments",
}


def write_report(
    folders: Sequence[Path], out: Path, reference_files: Sequence[Path], export: Path | None = None
) -> tuple[int, int]:
    """Returns the number of runs that count, and of those that are listed as left out."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--out takes a name that ends in .html, not {str(out)!r}")
    found, unreadable = read_runs(folders)
    runs, copies = without_copies(found)
    left_out, played = unreadable + copies, {run.config.env.game for run in runs}
    references = [each for file in reference_files for each in read_references(file, played)]
    groups, sections = group_runs(runs), []
    for folder in filter(None, (out.parent, export)):
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)

    def add(title: str, prefix: str, items: Sequence[Table | Plot]) -> None:
        items = [item for item in items if isinstance(item, Plot) or item.rows]
        sections.append((title, [_present(item, prefix, export) for item in items]))

    with matplotlib.rc_context(figures.STYLE):
        add("", "", [tables.left_out(left_out)])
        for protocol, title in _PROTOCOLS.items():
            if own := [group for group in groups if group.protocol == protocol]:
                overall = [] if protocol == "gymnasium" else [tables.overall(own)]
                plots = figures.plots(own, references)
                rest = tables.scores(own), tables.throughput(own)
                add(title, f"{protocol}-", [*overall, *plots, *rest])
        add("", "", [tables.runs(groups)])

    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    templates.filters["cell"] = _cell
    template = templates.get_template("page.html")
    page = template.render(sections=sections, count=len(runs), repeats=REPEATS)
    write_whole(out, page.encode(errors="replace"))
    return len(runs), len(left_out)


def _present(item: Table | Plot, prefix: str, export: Path | None) -> dict[str, Any]:
    if isinstance(item, Table):
        if export:
            write_whole(export / f"{prefix}{item.name}.csv", item.as_csv())
        return item._asdict()
    if (figure := item.figure) is None:
        return item._asdict()
    for kind in ("png", "pdf") if export else ():
        write_whole(Path(str(export), f"{prefix}{item.name}.{kind}"), _image(figure, kind))
    return item._asdict() | {"image": base64.b64encode(_image(figure, "svg")).decode()}


def _image(figure: Figure, kind: str) -> bytes:
    figure.savefig(file := io.BytesIO(), format=kind, dpi=130)
    return file.getvalue()


def _cell(value: Cell) -> str:
    if value is None or isinstance(value, str):
        return value or "–"
    return score_text(value, 0 if isinstance(value, int) or abs(value) >= 1000 else 1)
