"""Pieces of HTML that look the same in JupyterLab and in a report. Templates escape whatever they are given."""

import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
from IPython.display import HTML
from markupsafe import Markup

from dtkit.data.dataset import Dataset
from dtkit.show.video import clip
from dtkit.support.errors import NoVideo

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("dtkit.show"), autoescape=True, trim_blocks=True)


def asset(name: str) -> Markup:
    return Markup(files("dtkit.show").joinpath("templates", name).read_text(encoding="utf-8"))


def part(name: str, /, **values: Any) -> Markup:
    return Markup(getattr(TEMPLATES.get_template("parts.html").module, name)(**values))


def styled(html: str) -> HTML:
    return HTML(f"<style>{asset('parts.css')}</style>{html}")


def note(text: str) -> HTML:
    return styled(part("note", text=text))


def watch(data: Dataset, episodes: int | Sequence[int] = 0, **options: Any) -> HTML:
    """A clip, or the reason why there is none: a report without video is still a report."""
    try:
        return HTML(clip(data, episodes, max_frames=2 * data.spec.task.video.clip_frames, **options)._repr_html_())
    except NoVideo as reason:
        return note(str(reason))


def table(frame: pd.DataFrame, digits: int = 1) -> HTML:
    """Like pandas' own display, but whole, rounded, and with no bare row numbers."""
    labelled = frame.index.name is not None or not pd.api.types.is_integer_dtype(frame.index)
    if frame.index.name is not None:  # pandas would give its name a row of its own
        frame = frame.rename_axis(index=None, columns=frame.index.name)
    html = frame.to_html(index=labelled, border=0, na_rep="", float_format=lambda value: f"{value:.{digits}f}")
    return styled(f'<div class="dt-table tex2jax_ignore">{html}</div>')


def latex(frame: pd.DataFrame, digits: int = 2) -> str:
    """A `tabular` for the booktabs package. Its text is escaped, so it stays text."""
    frame = frame.rename_axis(index=None, columns=None)
    rows = frame.to_latex(escape=True, na_rep="", float_format=f"%.{digits}f")
    return re.sub(r"^(?=[\[*])", "{}", rows, flags=re.MULTILINE)  # or the line break before would read them
