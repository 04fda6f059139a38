"""A study's tables and figures, with intervals across seeds and the paper's numbers beside them."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from IPython.display import HTML, display
from markupsafe import Markup

from dtkit.files import PathLike
from dtkit.intervals import mean_interval, rate_interval
from dtkit.show import markup, plots
from dtkit.study.plans import read_study
from dtkit.study.studies import run_study
from dtkit.study.tables import read_claims, read_tables


def across_seeds(
    rows: pd.DataFrame, by: list[str], columns: tuple[str, ...] = ("score", "success", "return")
) -> pd.DataFrame:
    """Means with Student's interval across seeds. A single seed keeps its interval across episodes, if it has one."""

    def summarise(group: pd.DataFrame) -> pd.Series:
        summary: dict[str, Any] = {"seeds": len(group)}
        for column in filter(group.__contains__, columns):
            own = [group.iloc[0].get(f"{column}_{end}", float("nan")) for end in ("low", "high")]
            low, high = mean_interval(group[column]) if len(group) > 1 else own
            if column == "success" and "episodes" in group and group.success.notna().all():
                # Seeds that agree still leave doubt.
                pooled = rate_interval(round(group.success @ group.episodes), int(group.episodes.sum()))
                low, high = min(low, pooled[0]), max(high, pooled[1])
            if column in ("success", "score"):
                low, high = max(low, 0), min(high, 1)
            summary |= {column: group[column].mean(), f"{column}_low": low, f"{column}_high": high}
        return pd.Series(summary)

    return rows.groupby(by, sort=False).apply(summarise)


def scores_table(summary: pd.DataFrame) -> pd.DataFrame:
    """Means and intervals as text, one row a method."""

    def text(column: str, scale: int, digits: int) -> list[str]:
        rows = scale * summary[[column, f"{column}_low", f"{column}_high"]].to_numpy(float)
        return ["{1:.{0}f} ({2:.{0}f} to {3:.{0}f})".format(digits, *row) for row in rows]

    columns = {}
    for title, column, scale, digits in (("Score", "score", 1, 3), ("Success, %", "success", 100, 0)):
        if column in summary and summary[column].notna().any():
            columns[title] = text(column, scale, digits)
    return pd.DataFrame(columns | {"Return": text("return", 1, 1)}, summary.index).rename_axis(None)


def _data_used(results: pd.DataFrame) -> HTML:
    usual, *others = results.data.value_counts().index
    exceptions = [f"For {' and '.join(results.method[results.data == data].unique())}: {data}." for data in others]
    return HTML(Markup("<p>Data used here: {}. {}</p>").format(usual, " ".join(exceptions)))


def _table(results: pd.DataFrame, published: dict[str, Any]) -> None:
    summary = across_seeds(results, ["method"])
    table = scores_table(summary)
    if any(published.values()):
        pairs = [published[method] for method in table.index]
        table["Paper, on robomimic's data"] = ["{:g}%, {:g}".format(*pair) if pair else "" for pair in pairs]
    first = results.groupby("method").first()
    table["Seeds × episodes"] = [f"{summary.seeds[m]:.0f} × {first.episodes[m]:.0f}" for m in table.index]
    display(markup.table(table), _data_used(results), plots.comparison(summary))


def paired_gains(episodes: pd.DataFrame) -> pd.DataFrame:
    """The first method's return less each other's. A seed's starts are the same for every method."""
    methods = list(episodes.method.unique())
    returns = episodes.pivot(index=["seed", "episode"], columns="method", values="return")
    rows = {}
    for method in methods[1:]:
        gains = (returns[methods[0]] - returns[method]).dropna()
        by_seed = gains.groupby("seed").mean()
        # Starts are not independent trials of a method: they share a trained policy.
        across, values = ("training seeds", by_seed) if len(by_seed) > 1 else ("starts, for one seed", gains)
        rows[f"{methods[0]} less {method}"] = {
            "Mean gain": f"{gains.mean():+.1f}",
            "Interval": "{:+.1f} to {:+.1f}".format(*mean_interval(values)),
            "Across": across,
            "Each seed's gain": ", ".join(f"{gain:+.1f}" for gain in by_seed),
        }
    return pd.DataFrame(rows).T


def steering(sweeps: pd.DataFrame) -> pd.DataFrame:
    """How closely each method followed its targets."""
    rows = {}
    for method, points in sweeps.groupby("method", sort=False):
        means = points.groupby("target")[["success", "return", "median_gap"]].mean()
        rows[method] = {
            "Lowest success at a target, %": 100 * means.success.min(),
            "Median gap, % of the targets' span": 100 * means.median_gap.mean() / (np.ptp(means.index) or np.nan),
            "Rank correlation": means.reset_index().corr("spearman").loc["target", "return"],
        }
    return pd.DataFrame(rows).T.dropna(axis=1, how="all")


def _comparison(row: Any) -> Markup:
    scale, digits, unit = {"success": (100, 0, "%"), "loss": (1, 2, "")}.get(row.measure, (1, 1, ""))
    more, less = (f"{scale * value:.{digits}f}{unit}" for value in (row.of_more, row.of_less))
    found = f"{more} for “{row.more}” against {less} for “{row.less}”"
    if not np.isnan(row.low):
        found += f" (difference {scale * row.low:+.{digits}f} to {scale * row.high:+.{digits}f})"
    subject = row.measure.capitalize() + f" of {row.method}" * bool(row.method)
    paper = f" The paper: {row.paper}." * bool(row.paper)
    found = "not measured" if np.isnan(row.of_more) else found
    return Markup("<li>{} on {}: {}. <b>{}.</b>{}</li>").format(
        subject, row.dataset, found, row.outcome.capitalize(), paper
    )


def show_claims(claims: pd.DataFrame) -> None:
    rule = "A claim holds where the 95% interval of every difference is above zero, and does not where one is below."
    display(markup.note(rule))
    for claim, rows in claims.groupby("claim", sort=False):
        comparisons = Markup().join(map(_comparison, rows.itertuples()))
        display(HTML(Markup("<h4>{}: {}</h4><ul>{}</ul>").format(claim, rows.verdict.iloc[0], comparisons)))


def _over_training(curves: pd.DataFrame, column: str) -> go.Figure:
    title, scale = {"loss": ("Training loss", 1), "success": ("Success (%)", 100), "return": ("Return", 1)}[column]
    figure = plots.panels(("Training step", title))
    for method, rows in curves.dropna(subset=column).groupby("method", sort=False):
        points = across_seeds(rows, ["step"], (column,))
        bars = plots.error_bars(points, column, scale) if points.seeds.max() > 1 else None
        figure.add_scatter(x=points.index, y=scale * points[column], error_y=bars, **plots.series(str(method)))
    return figure


def _draw(view: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
    if view["kind"] == "table":
        return _table(tables["results"], view["methods"])
    if view["kind"] == "paired":
        return display(markup.table(paired_gains(tables["episodes"])))
    rows = tables["sweeps" if view["kind"] == "sweep" else "curves"]
    wanted = ["loss"] if view["kind"] == "loss" else ["success", "return"]
    column = next((name for name in wanted if name in rows and rows[name].notna().any()), None)
    if column is None:
        return display(markup.note("Nothing to draw: train these with `sweep: true` or `evaluations:`."))
    if view["kind"] == "sweep":
        groups = rows.groupby("method", sort=False)
        curves = {str(name): across_seeds(part, ["target", "in_data"]).reset_index() for name, part in groups}
        display(plots.response(curves), markup.table(steering(rows), 2))
    else:
        display(_over_training(rows, column))
    display(_data_used(tables["results"]))


def show_study(source: PathLike, *, official: bool = False, device: str | None = None) -> pd.DataFrame:
    """Draw a finished study's folder. A name or a YAML file is run first, skipping the cells that are done."""
    folder = Path(source).expanduser()
    if not (folder / "study.json").exists():
        study = read_study(source, official=official)
        run_study(study, folder := Path("runs") / study.name, device=device)
    about, tables = read_tables(folder)
    results = tables["results"]
    for row in results.dropna(subset="error").itertuples():
        display(markup.note(f"{row.method} on {row.dataset}, seed {row.seed}, failed: {row.error}"))
    tables["results"] = results = results[results.error.isna()]
    if len(claims := read_claims(folder)):
        show_claims(claims)
    views = about["views"] or {
        dataset: {"kind": "table", "dataset": dataset, "methods": dict.fromkeys(rows.method)}
        for dataset, rows in results.groupby("dataset", sort=False)
    }
    for title, view in views.items():
        order = {method: place for place, method in enumerate(view["methods"])}
        for reward in results.reward.unique():
            chosen = {
                name: table[
                    (table.dataset == view["dataset"]) & (table.reward == reward) & table.method.isin(order)
                ].sort_values("method", key=lambda methods: methods.map(order), kind="stable")
                for name, table in tables.items()
            }
            if len(chosen["results"]):
                heading = dict.fromkeys([title, view["dataset"], *[f"{reward} reward"] * (reward != "auto")])
                display(HTML(Markup("<h4>{}</h4>").format(" · ".join(map(str, heading)))))
                _draw(view, chosen)
    return results
