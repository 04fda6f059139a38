"""Figures of data, training and evaluation."""

import time
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pandas as pd
from IPython.display import HTML, display
from plotly.colors import sample_colorscale

from dtkit.data.dataset import Dataset
from dtkit.policy import Policy
from dtkit.show import markup
from dtkit.show.figures import Figure, apart, error_bars, panels, series
from dtkit.show.palette import GREEN, GREY, RED, colours
from dtkit.support.progress import is_watched

MEASURES = {"score": ("Score", 1), "success": ("Success (%)", 100), "return": ("Mean return", 1)}  # title and scale
SPANNED = ["target", "return", "return_low", "return_high"]


def measures_in(table: pd.DataFrame) -> list[str]:
    """The most telling comes first."""
    return [name for name in MEASURES if name in table and table[name].notna().any()]


def by_quality(data: Dataset, *columns: str) -> Figure:
    """Box plots of `return` or `steps`, with every episode outside the whiskers drawn."""
    titles = {"return": "Return", "steps": "Length (steps)"}
    figure = panels(*((titles[column], "Quality") for column in columns))
    table = data.table()
    for row, column in enumerate(columns, 1):
        for quality, colour in colours(table.quality).items():
            values = table[column][table.quality == quality].round(2)
            figure.add_box(x=values, **series(quality, colour, row), marker_size=3)
    return figure.update_layout(showlegend=False).update_yaxes(autorange="reversed")


def hand_paths(data: Dataset, each: int = 8) -> Figure | HTML:
    """From above and from the side, for `each` episodes of every quality."""
    hand = data.spec.slices.get("robot0_eef_pos")
    if hand is None:
        return markup.note("This data has no hand to follow.")
    figure = panels(("Across (m)", "From above: forward (m)"), ("Across (m)", "From the side: height (m)"), height=280)
    for quality, colour in reversed(colours(episode.quality for episode in data).items()):  # the first on top
        paths = [episode.observations[:, hand] for episode in data.filter(quality=quality)[:each]]
        x, y, z = (apart([path[:, axis] for path in paths]) for axis in range(3))
        for row, up in enumerate((x, z), 1):
            figure.add_scatter(x=y, y=up, mode="lines", line_width=1.3, **series(quality, colour, row))
    return figure.update_layout(legend_traceorder="reversed")


def curves(policy: Policy) -> Figure:
    log = policy.metrics
    outcomes = measures_in(log)[:1]
    titles = ["Loss per action", *(MEASURES[name][0] for name in outcomes)]
    figure = panels(*(("Training step", title) for title in titles))
    for column, name, colour in (("loss", "Training loss", GREEN), ("held_out_loss", "Held-out loss", RED)):
        if column in log:
            figure.add_scatter(x=log.step, y=log[column], mode="lines", **series(name, colour))
    for name in outcomes:
        seen = log.dropna(subset=name)
        figure.add_scatter(x=seen.step, y=seen[name] * MEASURES[name][1], **series("Rollouts", GREEN, 2))
        figure.update_yaxes(rangemode="tozero", row=2)
    return figure.update_xaxes(range=[0, 1.02 * policy.config.steps])


def live_curves() -> Callable[[Policy], None]:
    """A figure in this cell, and the function that redraws it, for `train(on_log=)`."""
    handle = display({"text/plain": ""}, raw=True, display_id=True)
    drawn_at, drawn_step = 0.0, None

    def draw(policy: Policy) -> None:
        nonlocal drawn_at, drawn_step
        is_due = policy.step == policy.config.steps or (is_watched() and time.monotonic() - drawn_at > 2)
        if handle and is_due and policy.step != drawn_step:
            handle.update(curves(policy).bundle(), raw=True)
            drawn_at, drawn_step = time.monotonic(), policy.step

    return draw


def response(sweeps: Mapping[str, pd.DataFrame]) -> Figure:
    """Achieved against requested return, as in the paper's Figure 6. Hollow points lie outside the data."""
    every = pd.concat(sweeps.values())
    shown = [("return", "Achieved return", 1), ("success", "Success (%)", 100)][: 1 + int(every.success.notna().any())]
    figure = panels(*(("Requested return", title) for _, title, _ in shown))
    ends = [every.target.min(), every.target.max()]
    figure.add_scatter(x=ends, y=ends, name="As requested", mode="lines", line={"color": GREY, "dash": "dash"})
    for (name, colour), sweep in zip(colours(sweeps).items(), sweeps.values(), strict=True):
        symbols = np.where(sweep.in_data, "circle", "circle-open")
        for row, (column, _, scale) in enumerate(shown, 1):
            points = {"x": sweep.target, "y": scale * sweep[column], "error_y": error_bars(sweep, column, scale)}
            figure.add_scatter(**points, **series(name, colour, row), marker_symbol=symbols, marker_size=7)
    return _without_a_far_target(figure, sweeps)


def _without_a_far_target(figure: Figure, sweeps: Mapping[str, pd.DataFrame]) -> Figure:
    """A target that asks for a failure would squeeze the others into a corner, so it is told in words."""
    every = pd.concat(sweeps.values())
    targets = np.unique(every.target)
    if len(targets) < 3 or targets[1] - targets[0] < 2 * (targets[-1] - targets[1]):
        return figure
    far, near = every[every.target == targets[0]], every[every.target > targets[0]]
    for update, values in (
        (figure.update_xaxes, near[["target"]]),
        (partial(figure.update_yaxes, row=1), near.filter(SPANNED)),
    ):
        low, high = values.min(axis=None), values.max(axis=None)
        update(range=[low - 0.06 * (high - low), high + 0.06 * (high - low)])
    earned = " and ".join(f"{each:.4g}" for each in far["return"])
    return figure.update_xaxes(title_text=f"Requested return<br>Out of view: {targets[0]:.4g} earns {earned}", row=1)


def by_round(rounds: pd.DataFrame) -> Figure:
    """A practice run's `rounds.csv`, against the simulator steps so far. A star marks the round that was kept."""
    shown = measures_in(rounds)
    figure = panels(*(("Simulator steps", MEASURES[name][0]) for name in shown), height=190)
    marks = {"marker_symbol": np.where(rounds.kept, "star", "circle"), "marker_size": np.where(rounds.kept, 15, 7)}
    for row, name in enumerate(shown, 1):
        scale = MEASURES[name][1]
        points = {"x": rounds.simulator_steps, "y": scale * rounds[name], "error_y": error_bars(rounds, name, scale)}
        figure.add_scatter(**points, **marks, text=rounds["round"].map("Round {}".format), **series("", GREEN, row))
    return figure.update_layout(showlegend=False)


def growth(returns: Mapping[str, np.ndarray]) -> Figure:
    """Stacked histograms. Where a few failures would squeeze the rest into one bar, they are left out of view."""
    every = np.concatenate(list(returns.values()))
    half, most = np.percentile(every, [50, 100])
    low = every.min() if most - half > 0.2 * np.ptp(every) else every[every >= half - 3 * (most - half)].min()
    edges = np.histogram_bin_edges(every, 50, (low, most))
    hidden = f" ({(every < low).sum():,} episodes earn less)" * bool((every < low).any())
    figure = panels((f"Return{hidden}", "Episodes"), height=280)
    shades = [GREY, *sample_colorscale("Viridis", np.linspace(0.3, 0.9, max(len(returns) - 1, 2)))]
    for (name, values), colour in zip(returns.items(), shades, strict=False):
        figure.add_bar(x=(edges[:-1] + edges[1:]) / 2, y=np.histogram(values, edges)[0], **series(name, colour))
    return figure.update_layout(barmode="stack", bargap=0.05, legend_traceorder="normal")
