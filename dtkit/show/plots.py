"""Figures of data, training and evaluation."""

import html
import json
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from IPython.display import HTML, display
from plotly.subplots import make_subplots

from dtkit.data.dataset import Dataset
from dtkit.policy import Policy
from dtkit.show import markup
from dtkit.show.palette import colour

PLOTLY = "application/vnd.plotly.v1+json"
GREY = "#8a8f98"


def plain(text: object) -> str:
    """plotly reads some tags and entities in its labels."""
    return html.escape(str(text), quote=False)


def panels(*axes: tuple[str, str]) -> go.Figure:
    """One panel for each pair of x and y titles, stacked, so that they stay readable on a phone."""
    figure = make_subplots(len(axes), 1, vertical_spacing=0.3 / len(axes))
    for row, (x, y) in enumerate(axes, 1):
        figure.update_xaxes(title_text=plain(x), automargin=True, row=row)
        figure.update_yaxes(title_text=plain(y), automargin=True, row=row)
    legend = {"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0}
    margin = {"l": 10, "r": 10, "t": 30, "b": 10}
    return figure.update_layout(template="plotly_white", height=110 + 230 * len(axes), legend=legend, margin=margin)


def series(name: str, row: int = 1) -> dict[str, Any]:
    return {"name": plain(name), "legendgroup": plain(name), "marker_color": colour(name), "showlegend": row == 1}


def error_bars(table: pd.DataFrame, column: str, scale: float = 1) -> dict[str, Any]:
    above, below = table[f"{column}_high"] - table[column], table[column] - table[f"{column}_low"]
    return {"array": scale * above, "arrayminus": scale * below, "thickness": 1.2}


def by_quality(data: Dataset, *columns: str) -> go.Figure:
    """Box plots of `return` or `steps`, with every episode outside the whiskers drawn."""
    titles = {"return": "Return", "steps": "Length (steps)"}
    figure = panels(*((titles[column], "Quality") for column in columns))
    for row, column in enumerate(columns, 1):
        for quality, group in data.table().groupby("quality", sort=False):
            figure.add_box(x=group[column].round(2), **series(str(quality), row), marker_size=3, row=row, col=1)
    return figure.update_layout(showlegend=False).update_yaxes(autorange="reversed")


def hand_paths(data: Dataset, each: int = 8) -> go.Figure | HTML:
    hand = data.spec.columns.get("robot0_eef_pos")
    if hand is None:
        return markup.note("This data has no hand to follow.")
    figure = go.Figure()
    for quality in dict.fromkeys(episode.quality for episode in data):
        paths = [np.vstack([e.observations[:, hand], [np.nan] * 3]) for e in data.filter(quality=quality)[:each]]
        x, y, z = np.vstack(paths).astype(np.float32).T
        figure.add_scatter3d(
            x=x, y=y, z=z, mode="lines", name=plain(quality), line={"color": colour(quality), "width": 3}
        )
    scene = {f"{axis}axis": {"title": f"{axis} (m)", "nticks": 5} for axis in "xyz"}
    scene |= {"aspectmode": "cube", "camera": {"eye": {"x": 1.7, "y": 1.7, "z": 0.6}}}  # type: ignore[dict-item]
    margin, legend = {"l": 0, "r": 0, "t": 0, "b": 0}, {"orientation": "h", "y": 1}
    return figure.update_layout(template="plotly_white", height=480, scene=scene, margin=margin, legend=legend)


def curves(policy: Policy) -> go.Figure:
    log = policy.metrics
    outcome = next((column for column in ("score", "success", "return") if column in log), None)
    titles = {"score": "Score", "success": "Success (%)", "return": "Mean return"}
    figure = panels(("Training step", "Loss per action"), *([("Training step", titles[outcome])] if outcome else []))
    for column, name, dash in (("loss", "Training loss", "solid"), ("held_out_loss", "Held-out loss", "dot")):
        if column in log:
            figure.add_scatter(x=log.step, y=log[column], name=name, line={"color": colour("DT"), "dash": dash})
    if outcome:
        seen = log.dropna(subset=outcome)
        values = seen[outcome] * (100 if outcome == "success" else 1)
        figure.add_scatter(x=seen.step, y=values, **series("DT", 2), mode="lines+markers", row=2, col=1)
        figure.update_yaxes(rangemode="tozero", row=2)
    return figure.update_xaxes(range=[0, 1.02 * policy.config.steps])


def live_curves() -> Callable[..., None]:
    """A figure in this cell that `train(on_log=)` keeps up to date. Call it with `force=True` to draw at once."""
    handle, drawn = display({"text/plain": ""}, raw=True, display_id=True), 0.0

    def draw(policy: Policy, force: bool = False) -> None:
        nonlocal drawn
        if handle and (force or (time.monotonic() - drawn > 2 and not markup.in_report())):
            handle.update({PLOTLY: json.loads(curves(policy).to_json())}, raw=True)
            drawn = time.monotonic()

    return draw


def response(sweeps: dict[str, pd.DataFrame]) -> go.Figure:
    """Achieved against requested return, as in the paper's Figure 6. Hollow points lie outside the data."""
    every = pd.concat(sweeps.values())
    has_success = every.success.notna().any()
    figure = panels(("Requested return", "Achieved return"), *[("Requested return", "Success (%)")] * int(has_success))
    ends = [every.target.min(), every.target.max()]
    figure.add_scatter(x=ends, y=ends, name="As requested", mode="lines", line={"color": GREY, "dash": "dash"})
    for name, sweep in sweeps.items():
        symbols = np.where(sweep.in_data, "circle", "circle-open")
        for row, (column, scale) in enumerate([("return", 1), ("success", 100)][: 1 + int(has_success)], 1):
            points = {"x": sweep.target, "y": scale * sweep[column], "error_y": error_bars(sweep, column, scale)}
            figure.add_scatter(**points, **series(name, row), marker_symbol=symbols, marker_size=7, row=row, col=1)
    return figure


def return_to_go(rollouts: Dataset, targets: Sequence[float]) -> go.Figure:
    figure = panels(("Step", "Return left to earn"))
    shades = ("#d55e00", "#e69f00", "#007a5a", "#0060a8", "#6b4fbb")
    for index, (episode, target) in enumerate(zip(rollouts, targets, strict=True)):
        left = target - np.append(0, episode.rewards.cumsum())
        figure.add_scatter(y=left.round(2), name=f"Target {target:.4g}", line_color=shades[index % len(shades)])
    return figure


def comparison(table: pd.DataFrame) -> go.Figure:
    """Bars with intervals, for a table with one row a method."""
    measures = [("score", "Score", 1), ("success", "Success (%)", 100), ("return", "Mean return", 1)]
    shown = [measure for measure in measures if measure[0] in table and table[measure[0]].notna().any()]
    figure = panels(*((title, "Method") for _, title, _ in shown))
    for row, (column, _, scale) in enumerate(shown, 1):
        bars = {
            "x": scale * table[column],
            "y": [*map(plain, table.index)],
            "error_x": error_bars(table, column, scale),
        }
        figure.add_bar(**bars, marker_color=[*map(colour, table.index)], orientation="h", row=row, col=1)
    figure.update_layout(showlegend=False, height=len(shown) * max(230, 110 + 26 * len(table)))
    return figure.update_yaxes(autorange="reversed", ticklabelstandoff=6)
