"""Executed notebooks as one self-contained HTML page."""

import datetime
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import mistune
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup, escape
from nbconvert.filters import strip_ansi
from nbformat import NotebookNode
from plotly.offline import get_plotlyjs
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from dtkit.machine import describe_machine, versions
from dtkit.show.markup import TEMPLATES
from dtkit.show.plots import PLOTLY

_markdown = mistune.create_markdown(plugins=["table"])
SEE_LEAD = Markup('<p><a href="#lead">This is shown at the top of the report.</a></p>')


def private(text: str) -> str:
    """Without the folders that name a user. The look-behind keeps it out of base64."""
    for folder, short in sorted({Path.cwd(): ".", Path.home(): "~"}.items(), key=lambda pair: -len(pair[0].parts)):
        if len(folder.parts) > 1:
            for spelling in {str(folder), str(escape(folder))}:
                text = re.sub(rf"(?<![\w+/]){re.escape(spelling)}(?![\w.-])", short, text)
    return text


def _output(output: NotebookNode) -> Markup:
    data = output.get("data", {})
    if PLOTLY in data:
        figure = htmlsafe_json_dumps(data[PLOTLY])
        return Markup('<div class="figure"></div><script type="application/json">{}</script>').format(figure)
    if "text/html" in data:
        inner = Markup(data["text/html"])
    elif "text/markdown" in data:
        inner = Markup(_markdown(data["text/markdown"]))
    elif kind := next((kind for kind in ("image/png", "image/jpeg") if kind in data), None):
        inner = Markup('<img alt="Figure" src="data:{};base64,{}">').format(kind, "".join(data[kind].split()))
    elif text := strip_ansi(output.get("text") or data.get("text/plain", "")).strip():
        inner = Markup("<pre>{}</pre>").format(text)
    else:
        return Markup()
    return Markup('<div class="output">{}</div>').format(inner)


def _outputs(cell: NotebookNode) -> Markup:
    return Markup().join(map(_output, cell.get("outputs", ())))


def _body(notebook: NotebookNode, lead: NotebookNode | None) -> Iterator[Markup]:
    """Code cells that show nothing share a fold with the next one."""
    sources = []
    for cell, following in zip_longest(notebook.cells, notebook.cells[1:]):
        if cell.cell_type == "markdown":  # one level down, under the page's own title
            text = str(_markdown(cell.source))
            yield Markup(re.sub(r"<(/?)h([1-5])>", lambda tag: f"<{tag[1]}h{int(tag[2]) + 1}>", text))
        elif cell.cell_type == "code":
            sources.append(private(cell.source))
            shown = SEE_LEAD if cell is lead else _outputs(cell)
            if shown or following is None or following.cell_type != "code":
                code = Markup(highlight("\n\n".join(sources), PythonLexer(), HtmlFormatter()))
                yield Markup("<details><summary>Code</summary>{}</details>{}").format(code, shown)
                sources = []


def _title(notebook: NotebookNode, fallback: str) -> str:
    first = next((cell.source for cell in notebook.cells if cell.cell_type == "markdown"), "")
    return first.partition("\n")[0].lstrip("# ") or fallback


def _tagged(notebook: NotebookNode, tag: str) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def records(notebooks: Sequence[NotebookNode]) -> Iterator[dict[str, Any]]:
    """What each `findings()` call left. The notebook that leads comes first, then the others, latest first."""
    for notebook in sorted(reversed(notebooks), key=lambda notebook: not _tagged(notebook, "lead")):
        for cell in notebook.cells:
            yield from (out.metadata.dtkit for out in cell.get("outputs", ()) if "dtkit" in out.get("metadata", {}))


def headlines(notebooks: Sequence[NotebookNode]) -> list[str]:
    """Everything that the first notebook found, and the first finding of each other."""
    return [line for n, record in enumerate(records(notebooks)) for line in record["findings"][: 1 if n else None]]


def render(notebooks: dict[str, NotebookNode], parameters: dict[str, Any]) -> str:
    every = list(notebooks.values())
    lead = next((cell for notebook in every for cell in _tagged(notebook, "lead")), None)
    sections = [
        {"title": _title(notebook, name), "body": Markup().join(_body(notebook, lead))}
        for name, notebook in notebooks.items()
    ]
    datasets = list(
        {record["data"]["Fingerprint"]: record["data"] for record in records(every) if "data" in record}.values()
    )
    seconds = sum(notebook.metadata.papermill.duration for notebook in every)
    run = {"Date": datetime.date.today(), "Notebooks": ", ".join(notebooks), "Time": f"{seconds:.0f} s"}
    page = TEMPLATES.get_template("report.html").render(
        title=f"Decision Transformer report: {datasets[0]['Task']}" if datasets else "dtkit report",
        findings=headlines(every),
        lead=_outputs(lead) if lead else "",
        sections=sections,
        datasets=datasets,
        record=[
            ("Parameters", parameters),
            *(("Data", each) for each in datasets),
            ("Run", run | {"Hardware": describe_machine()}),
            ("Versions", versions()),
        ],
        highlighting=Markup(HtmlFormatter().get_style_defs(".highlight")),
        plotly=Markup("/*plotly*/"),
    )
    return private(page).replace("/*plotly*/", get_plotlyjs(), 1)


def render_index(reports: list[dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(name for report in reports for name in report["row"]))
    return private(TEMPLATES.get_template("index.html").render(title="dtkit reports", reports=reports, columns=columns))
