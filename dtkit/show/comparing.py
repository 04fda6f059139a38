"""Methods side by side: their means, their whole distributions, and their differences start by start."""

import textwrap
from collections.abc import Mapping

import numpy as np
import pandas as pd
from IPython.display import display

from dtkit.run.results import Result
from dtkit.show import markup
from dtkit.show.figures import Figure, error_bars, panels, plain, series
from dtkit.show.palette import colours
from dtkit.show.plots import MEASURES, measures_in
from dtkit.support.intervals import mean_interval


def scores_table(summary: pd.DataFrame) -> pd.DataFrame:
    """Means and intervals as text, one row a method."""
    columns = {}
    for name in measures_in(summary):
        title, scale = MEASURES[name]
        digits = {"score": 3, "success": 0, "return": 1}[name]
        rows = scale * summary[[name, f"{name}_low", f"{name}_high"]].to_numpy(float)
        columns[title] = ["{1:.{0}f} ({2:.{0}f} to {3:.{0}f})".format(digits, *row) for row in rows]
    return pd.DataFrame(columns, summary.index).rename_axis(None)


def bars(summary: pd.DataFrame) -> Figure:
    """Means with intervals, for a table with one row a method."""
    shown = measures_in(summary)
    names = ["<br>".join(map(plain, textwrap.wrap(str(name), 22))) for name in summary.index]
    figure = panels(*((MEASURES[name][0], "") for name in shown), height=70 + 36 * len(summary))
    for row, name in enumerate(shown, 1):
        scale = MEASURES[name][1]
        lengths = {"x": scale * summary[name], "error_x": error_bars(summary, name, scale) | {"color": "#888"}}
        shades = list(colours(summary.index).values())
        figure.add_bar(**lengths, y=names, marker_color=shades, orientation="h", row=row, col=1)
    figure.update_layout(showlegend=False)
    return figure.update_yaxes(autorange="reversed", type="category", ticklabelstandoff=6)


def compare(results: Mapping[str, Result]) -> pd.DataFrame:
    """Show each method's means. Returns all their episodes, one a row, as a study's table has them."""
    summary = pd.DataFrame({name: result.row() for name, result in results.items()}).T
    display(markup.table(scores_table(summary)), bars(summary))
    return pd.concat(result.table().assign(method=name, seed=0) for name, result in results.items())


def distributions(episodes: pd.DataFrame) -> Figure:
    """For each method, the share of episodes that earn at least a return, and that have succeeded by a step."""
    is_timed = "steps" in episodes and bool(episodes.success.any())
    axes = [("Return", "Episodes that earn at least it (%)"), ("Step", "Episodes that have succeeded (%)")]
    figure = panels(*axes[: 1 + is_timed], height=260)
    for method, colour in colours(episodes.method).items():
        rows = episodes[episodes.method == method]
        shares = np.linspace(0, 100, len(rows) + 1)
        returns = np.sort(rows["return"])[::-1]
        steps = {"mode": "lines", "line_shape": "hv"}
        figure.add_scatter(x=np.append(returns[0], returns), y=shares, **steps, **series(method, colour))
        if is_timed:
            ends = [0, *np.sort(rows.steps[rows.success]), episodes.steps.max()]
            done = shares[np.arange(len(ends)).clip(max=len(ends) - 2)]
            figure.add_scatter(x=ends, y=done, **steps, **series(method, colour, 2))
    return figure.update_yaxes(range=[-2, 102])


def paired(episodes: pd.DataFrame) -> pd.DataFrame:
    """The first method against each other, start by start. A seed's starts are the same for every method."""
    first, *others = episodes.method.unique()
    returns = episodes.pivot(index=["seed", "episode"], columns="method", values="return")
    span = episodes.return_most.max() - episodes.return_least.min() if "return_most" in episodes else np.inf
    rows = {}
    for method in others:
        gains = (returns[first] - returns[method]).dropna()
        by_seed = gains.groupby("seed").mean()
        # Starts are not independent trials of a method: they share a trained policy.
        across, values = ("training seeds", by_seed) if len(by_seed) > 1 else ("starts, for one seed", gains)
        low, high = mean_interval(values, (-span, span), len(gains))
        rows[f"{first} against {method}"] = {
            "Verdict": "better" if low > 0 else "worse" if high < 0 else "cannot tell",
            "Mean gain in return": f"{gains.mean():+.1f} ({low:+.1f} to {high:+.1f})",
            "Interval across": across,
            "Median gain": f"{gains.median():+.1f}",
            "Starts won, %": f"{100 * (gains > 0).mean():.0f}",
        }
    return pd.DataFrame(rows).T
