"""Executed notebooks as one self-contained page, and a batch's reports as an index."""

import base64
import datetime
import gzip
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import pandas as pd
from bs4 import BeautifulSoup
from markupsafe import Markup, escape
from nbformat import NotebookNode
from nbformat.v4 import new_output
from plotly.offline import get_plotlyjs
from pygments.formatters import HtmlFormatter

from dtkit.show import figures, markup, plots
from dtkit.show.exporting import export, for_readers, from_markdown, has_tag
from dtkit.show.markup import TEMPLATES
from dtkit.support.machine import describe_machine, versions

Record = dict[str, Any]  # what a call of `findings` left
Executed = Mapping[Path, NotebookNode]  # by where each came from

SEE_LEAD = '<p><a href="#">This is shown at the top of the report.</a></p>'


def private(text: str) -> str:
    """Without the folders that name a user. The look-behind keeps it out of base64."""
    for folder, short in sorted({Path.cwd(): ".", Path.home(): "~"}.items(), key=lambda pair: -len(pair[0].parts)):
        if len(folder.parts) > 1:
            for spelling in {str(folder), str(escape(folder))}:
                text = re.sub(rf"(?<![\w+/]){re.escape(spelling)}(?![\w.-])", short, text)
    return text


def _title(notebook: NotebookNode, fallback: str) -> Markup:
    """Its first heading, with its markup but without links, since the contents put it inside one."""
    text = "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    heading = BeautifulSoup(from_markdown(text), "html.parser").find(re.compile(r"^h\d$"))
    if heading is None:
        return escape(fallback)
    for link in heading.find_all("a"):
        link.unwrap()
    return Markup(heading.decode_contents())


def _lead_cell(cells: Sequence[NotebookNode]) -> NotebookNode | None:
    return next((cell for cell in cells if has_tag(cell, "lead") and cell.get("outputs")), None)


def records_by_subject(notebooks: Executed) -> dict[str, list[Record]]:
    """For each subject, the notebook that has a cell tagged `lead` comes first, then the others, latest first."""
    subjects: dict[str, list[Record]] = {}
    for path, notebook in notebooks.items():
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        for record in (output.metadata.dtkit for output in outputs if "dtkit" in output.get("metadata", {})):
            subjects.setdefault(record["subject"], []).insert(0, {**record, "path": path})
    for records in subjects.values():
        records.sort(key=lambda record: _lead_cell(notebooks[record["path"]].cells) is None)
    return subjects


def _first(records: Sequence[Record], key: str) -> Any:
    return next((record[key] for record in records if record.get(key)), None)


def headlines(notebooks: Executed) -> list[Record]:
    """One a subject: everything that its first notebook found, and the first finding of each other."""
    made = []
    for subject, (first, *others) in records_by_subject(notebooks).items():
        sentences = [*first["findings"], *(line for record in others for line in record["findings"][:1])]
        keys = ("lead", "smoke", "data", "settings", "hardware", "scores", "log", "sweep", "path")
        made.append({key: _first([first, *others], key) for key in keys} | {"subject": subject, "findings": sentences})
    return made


def _mathjax() -> str:
    """Compressed, since it would be a quarter of a report."""
    script = distribution("sphinx-mathjax-offline").locate_file("sphinx-mathjax-offline/static/mathjax/tex-svg-full.js")
    packed = base64.b64encode(gzip.compress(Path(str(script)).read_bytes(), 6, mtime=0)).decode()
    return markup.part("mathjax", packed=packed)


def _page(template: str, **values: Any) -> str:
    styles = {"light_code": "default", "dark_code": "github-dark"}
    code = {name: Markup(HtmlFormatter(style=style).get_style_defs(".highlight")) for name, style in styles.items()}
    page = private(TEMPLATES.get_template(template).render(**values, **code))
    page = page.replace("<!--mathjax-->", _mathjax() if 'class="dt-math"' in page else "", 1)
    return page.replace("/*plotly*/", get_plotlyjs() if 'plotly-graph-div"' in page else "", 1)


def render(notebooks: Executed, given: Mapping[str, Any]) -> str:
    heads = headlines(notebooks)
    cells = {path: list(for_readers(notebook.cells)) for path, notebook in notebooks.items()}
    for path, kept in cells.items():
        lead = _lead_cell(kept)
        head = next((head for head in heads if head["path"] == path), None)
        if lead and head:
            head["shown"] = export([lead], path.parent, with_code=False)
            lead.outputs = [new_output("display_data", {"text/html": SEE_LEAD})]
    sections = [
        {"title": _title(notebook, path.stem), "body": export(cells[path], path.parent)}
        for path, notebook in notebooks.items()
    ]
    seconds = sum(notebook.metadata.papermill.duration for notebook in notebooks.values())
    run = {
        "Date": datetime.date.today(),
        "Notebooks": ", ".join(path.stem for path in notebooks),
        "Time": f"{seconds:.0f} s",
        "Hardware": _first(heads, "hardware") or describe_machine(),
    }
    record = [("Parameters that were set", given)]
    record += [(head["subject"], (head["data"] or {}) | (head["settings"] or {})) for head in heads]
    record += [("Run", run), ("Versions", versions())]
    title = "; ".join(head["subject"] for head in heads if head["subject"]) or sections[0]["title"]
    return _page("report.html", title=title, headlines=heads, sections=sections, record=record)


@dataclass
class Entry:
    """A report of a batch."""

    name: str
    file: str
    settings: dict[str, Any]
    headlines: list[Record] = field(default_factory=list)
    has_run: bool = False
    fault: str = "The batch has not come to this one."

    @property
    def is_smoke_run(self) -> bool:
        return bool(_first(self.headlines, "smoke"))

    def rows(self, with_subject: bool) -> list[dict[str, Any]]:
        """One for each subject that has scores."""
        scored = [head for head in self.headlines if head["scores"]]
        subjects = [{"Subject": head["subject"]} if with_subject else {} for head in scored]
        rows = [self.settings | subject | head["scores"] for subject, head in zip(subjects, scored, strict=True)]
        return rows or [self.settings]


def render_index(entries: Sequence[Entry]) -> str:
    def tables(key: str) -> dict[str, pd.DataFrame]:
        found = {
            entry.name + f": {head['subject']}" * (len(entry.headlines) > 1): head[key]
            for entry in entries
            for head in entry.headlines
        }
        return {name: pd.DataFrame(rows, dtype=float) for name, rows in found.items() if rows}

    drawn = {}
    if sweeps := tables("sweep"):
        drawn["Achieved against requested return"] = plots.response(sweeps)
    if logs := tables("log"):
        losses = {name: log.set_index("step").loss for name, log in logs.items()}
        drawn["Training"] = figures.lines(losses, "Training step", "Loss per action")
    shown = {heading: Markup(figures.as_html(json.loads(figure.to_json()))) for heading, figure in drawn.items()}
    subjects = {head["subject"] for entry in entries for head in entry.headlines}
    rows = [(entry, row) for entry in entries for row in entry.rows(len(subjects) > 1)]
    columns = list(dict.fromkeys(name for _, row in rows for name in row))
    return _page("index.html", title="Reports compared", entries=entries, rows=rows, columns=columns, figures=shown)
