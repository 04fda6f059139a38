"""plotly figures that suit any theme, let a page scroll, and survive papermill and nbconvert."""

import html
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import plotly.io
from IPython.display import display
from numpy.typing import ArrayLike
from plotly.subplots import make_subplots

from dtkit.show.palette import GREY, colours
from dtkit.support.errors import DtkitError, check_choice, require
from dtkit.support.files import PathLike, atomic
from dtkit.support.progress import is_watched

PLOTLY = "application/vnd.plotly.v1+json"
CLEAR = "rgba(0,0,0,0)"
RULED = {"gridcolor": "rgba(128,128,128,0.25)", "zerolinecolor": "rgba(128,128,128,0.5)", "automargin": True}
RULED |= {"title": {"standoff": 6}}
THEME = {
    "paper_bgcolor": CLEAR,
    "plot_bgcolor": CLEAR,
    "font": {"color": GREY, "size": 13},
    "dragmode": False,  # a finger on a figure must scroll the page
    "hovermode": "closest",
    "modebar": {"bgcolor": CLEAR, "color": GREY, "activecolor": GREY},
    "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0},
    "margin": {"l": 10, "r": 10, "t": 30, "b": 10},
    "xaxis": RULED,
    "yaxis": RULED,
}
ON_PAPER = {"paper_bgcolor": "white", "font_color": "black"}
FORMATS = ("pdf", "svg", "png")
PNG_SCALE = 3  # about 300 dots an inch

_exported = itertools.count()
_collections: list[list["Figure"]] = []


def as_html(figure: Mapping[str, Any], *, with_library: bool = False) -> str:
    is_ours = figure.get("layout", {}).get("template", {}).get("layout", {}).get("dragmode") is False
    options = {"responsive": True, "displayModeBar": False if is_ours else "hover", "displaylogo": False}
    height = figure.get("layout", {}).get("height", 450)
    return plotly.io.to_html(
        dict(figure), options, include_plotlyjs=with_library, full_html=False, default_height=height, validate=False
    )


class Figure(go.Figure):
    def bundle(self) -> dict[str, Any]:
        """nbconvert drops plotly's own output, so an unwatched notebook gets HTML too. A report makes its own."""
        figure = json.loads(self.to_json())
        if is_watched() or os.environ.get("DTKIT_REPORT"):
            return {PLOTLY: figure}
        return {PLOTLY: figure, "text/html": as_html(figure, with_library=next(_exported) == 0)}

    def _ipython_display_(self) -> None:
        display(self.bundle(), raw=True)

    def save(self, path: PathLike, width: int = 640, height: int | None = None) -> Path:
        """As PDF, SVG or PNG, in black on white. An inch has 96 of these pixels."""
        path = Path(path).expanduser()
        kind = path.suffix.lower().removeprefix(".")
        check_choice("format of a figure", kind, FORMATS)
        require("kaleido", "figures")
        import kaleido

        options = {"format": kind, "width": width, "height": height or self.layout.height}
        options["scale"] = PNG_SCALE if kind == "png" else 1
        try:  # MathJax would come from the network
            image = kaleido.calc_fig_sync(go.Figure(self).update_layout(ON_PAPER), options, kopts={"mathjax": False})
        except kaleido.errors.ChromeNotFoundError as error:
            raise DtkitError(
                "Saving a figure needs Chrome or Chromium. Install one, or run plotly_get_chrome."
            ) from error
        with atomic(path) as draft:
            draft.write_bytes(image)
        return path


@contextmanager
def collecting() -> Iterator[list[Figure]]:
    """Every figure that is made inside, for the functions that draw theirs and return something else."""
    figures: list[Figure] = []
    _collections.append(figures)
    try:
        yield figures
    finally:
        _collections.pop()


def plain(text: object) -> str:
    """plotly reads some tags and entities in its labels."""
    return html.escape(str(text), quote=False)


def panels(*axes: tuple[str, str], height: int = 230) -> Figure:
    """One panel for each pair of x and y titles, stacked, so that they stay readable on a phone."""
    figure = Figure(layout={"template": {"layout": THEME}, "height": 110 + height * len(axes)})
    make_subplots(len(axes), 1, vertical_spacing=min(0.45, 75 / height) / len(axes), figure=figure)
    for row, (x, y) in enumerate(axes, 1):
        figure.update_xaxes(title_text=plain(x), row=row)
        figure.update_yaxes(title_text=plain(y), row=row)
    for collection in _collections:
        collection.append(figure)
    return figure


def series(name: object, colour: str, row: int = 1) -> dict[str, Any]:
    """Options of a trace in one panel. Its legend entry stands for the same name in the others."""
    legend = {"name": plain(name), "legendgroup": plain(name), "showlegend": row == 1}
    return legend | {"marker_color": colour, "row": row, "col": 1}


def error_bars(table: pd.DataFrame, column: str, scale: float = 1) -> dict[str, Any]:
    above, below = table[f"{column}_high"] - table[column], table[column] - table[f"{column}_low"]
    return {"array": scale * above, "arrayminus": scale * below, "thickness": 1.2}


def apart(paths: ArrayLike | list[np.ndarray]) -> np.ndarray:
    """Many lines as one trace, with gaps between them."""
    return np.concatenate([np.append(path, np.nan) for path in paths]).astype(np.float32)  # type: ignore[union-attr]


def lines(curves: Mapping[str, ArrayLike], x: str, y: str) -> Figure:
    """One line a name, against its index. `x` and `y` are the axes' titles."""
    figure = panels((x, y))
    for (name, colour), values in zip(colours(curves).items(), curves.values(), strict=True):
        points = pd.Series(values, dtype=np.float32)
        figure.add_scatter(x=points.index, y=points, mode="lines", **series(name, colour))
    return figure


def heatmap(values: ArrayLike, x: str, y: str) -> Figure:
    """Rows of numbers around zero."""
    rows = np.asarray(values, np.float32)
    figure = panels((x, y), height=min(260, 30 + 20 * len(rows)))
    scale = [(0, "#2678d1"), (0.5, "rgba(128,128,128,0.1)"), (1, "#d55e00")]
    figure.add_heatmap(z=rows, zmid=0, colorscale=scale, colorbar={"thickness": 10, "outlinewidth": 0})
    figure.update_xaxes(showgrid=False, zeroline=False)
    return figure.update_yaxes(autorange="reversed", showgrid=False, zeroline=False, dtick=1 + len(rows) // 8)
