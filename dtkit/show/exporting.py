"""An executed notebook's cells as HTML that needs no network, by nbconvert."""

import base64
import copy
import mimetypes
import re
from collections.abc import Iterator, Sequence
from html import unescape
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import jinja2
from bs4 import BeautifulSoup
from markupsafe import Markup, escape
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode
from nbformat.v4 import new_notebook
from traitlets.config import Config

from dtkit.show import markup
from dtkit.show.figures import PLOTLY, as_html

WIDGET = "application/vnd.jupyter.widget-view+json"


def has_tag(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", ())


def _maths(latex: str) -> str:
    """The page's own MathJax draws these elements and no others, so a dollar in a dataset's name stays a dollar."""
    return str(Markup('<span class="dt-math">{}</span>').format(latex))


class _Renderer(IPythonRenderer):
    def inline_math(self, body: str) -> str:
        return _maths(rf"\({body}\)")

    def block_math(self, body: str) -> str:
        return _maths(f"$${body}$$")

    def latex_environment(self, name: str, body: str) -> str:
        return _maths(rf"\begin{{{name}}}{body}\end{{{name}}}")

    def image(self, text: str, url: str, title: str | None = None) -> str:
        """mistune would refuse an attached SVG's address."""
        return str(Markup('<img src="{}" alt="{}">').format(unescape(url), Markup(text).striptags()))

    def heading(self, text: str, level: int, **attributes: Any) -> str:
        return "<h{0}>{1}</h{0}>".format(min(level + 1, 6), text)  # under the page's own title


def from_markdown(source: str) -> str:
    return MarkdownWithMath(_Renderer(escape=False)).render(source)


class _Exporter(HTMLExporter):
    @jinja2.pass_context
    def markdown2html(self, context: Any, source: str) -> str:
        """Attachments are put in first, since nbconvert misses those in HTML and those with a space in their name."""
        attachments = context.get("cell", {}).get("attachments", {})
        for name in sorted(attachments, key=len, reverse=True):
            kind, content = next(iter(attachments[name].items()))
            for spelling in (name, quote(name)):
                source = source.replace(f"attachment:{spelling}", f"data:{kind};base64,{''.join(content.split())}")
        return from_markdown(source)


def _adapt(output: NotebookNode) -> None:
    """What nbconvert would drop, or fetch from the network."""
    data = output.get("data", {})
    data.pop(WIDGET, None)
    if PLOTLY in data:
        data["text/html"] = as_html(data[PLOTLY])
    for kind in {"image/gif", "image/webp"} & set(data):
        data.setdefault("text/html", f'<img alt="Picture" src="data:{kind};base64,{escape(data[kind])}">')


def _is_blank(output: NotebookNode) -> bool:
    text = output.get("text", output.get("data", {}).get("text/plain", ""))
    return not text.strip() and set(output.get("data", ())) <= {"text/plain"}


def for_readers(cells: Sequence[NotebookNode]) -> Iterator[NotebookNode]:
    """Without what is meant for the notebook alone. Code that shows nothing shares a fold with the next."""
    cells = [copy.deepcopy(cell) for cell in cells if not has_tag(cell, "notebook-only")]
    for cell in cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _is_blank(output)]
    skipped = {
        place + offset
        for place, (cell, following) in enumerate(pairwise(cells))
        if has_tag(cell, "optional") and following.cell_type == "code" and not following.outputs
        for offset in (0, 1)
    }
    cells = [cell for place, cell in enumerate(cells) if place not in skipped]
    for cell, following in zip_longest(cells, cells[1:]):
        is_before_code = following is not None and following.cell_type == "code"
        if cell.cell_type == "code" and not cell.outputs and is_before_code:
            following.source = f"{cell.source}\n\n{following.source}"
            continue
        yield cell


def _embed(html: str, folder: Path) -> str:
    """Pictures and video beside the notebook. nbconvert's own option misses outputs, `..` and `%20`."""
    soup = BeautifulSoup(html, "html.parser")
    for tag in soup.select("img[src], video[src], audio[src], source[src]"):
        address = urlsplit(str(tag["src"]))
        if address.scheme or address.netloc:
            continue
        path = folder / unquote(address.path)
        kind = mimetypes.guess_type(path)[0] or ""
        if re.match("image|video|audio", kind) and path.is_file():
            tag["src"] = f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"
    return str(soup)


def export(cells: Sequence[NotebookNode], folder: Path, *, with_code: bool = True) -> Markup:
    notebook = new_notebook(metadata={"language_info": {"name": "python"}})
    notebook.cells = copy.deepcopy(list(cells))
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            _adapt(output)
    exporter = _Exporter(
        Config({"CoalesceStreamsPreprocessor": {"enabled": True}}),
        template_name="basic",
        raw_template=str(markup.asset("cells.html.j2")),
        exclude_input=not with_code,
        exclude_input_prompt=True,
        exclude_output_prompt=True,
    )
    exporter.log.setLevel("ERROR")  # it warns of each picture that has no description
    return Markup(_embed(exporter.from_notebook_node(notebook)[0], folder))
