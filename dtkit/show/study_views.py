"""A study's tables and figures, with intervals across seeds and the paper's numbers beside them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from IPython.display import HTML, display
from markupsafe import Markup

from dtkit.policy import MEASURES
from dtkit.show import figures, markup, plots
from dtkit.show.comparing import bars, paired, scores_table
from dtkit.show.figures import Figure
from dtkit.show.palette import colours, keep_colours
from dtkit.study.claims import UNKNOWN
from dtkit.study.plans import read_study
from dtkit.study.studies import run_study
from dtkit.study.tables import read_claims, read_tables
from dtkit.support.files import PathLike, shipped
from dtkit.support.intervals import mean_interval, rate_interval, widest

ABLATION = shipped("reports") / "square"


def across_seeds(rows: pd.DataFrame, by: list[str], columns: tuple[str, ...] = MEASURES) -> pd.DataFrame:
    """Means with Student's interval across seeds. A single seed keeps its interval across episodes, if it has one."""

    def summarise(group: pd.DataFrame) -> pd.Series:
        summary: dict[str, Any] = {"seeds": len(group)}
        for column in filter(group.__contains__, columns):
            first, trials = group.iloc[0], int(group.episodes.sum()) if "episodes" in group else None
            limits = first.get(f"{column}_least", -np.inf), first.get(f"{column}_most", np.inf)
            low, high = (first.get(f"{column}_{end}", np.nan) for end in ("low", "high"))
            if len(group) > 1:
                low, high = mean_interval(group[column], (0, 1) if column in ("success", "score") else limits, trials)
            if column == "success" and trials and group.success.notna().all():  # seeds that agree still leave doubt
                low, high = widest((low, high), rate_interval(round(group.success @ group.episodes), trials))
            summary |= {column: group[column].mean(), f"{column}_low": low, f"{column}_high": high}
        return pd.Series(summary)

    return rows.groupby(by, sort=False).apply(summarise)


def _data_used(results: pd.DataFrame) -> HTML:
    usual, *others = results.data.value_counts().index
    exceptions = [f"For {' and '.join(results.method[results.data == data].unique())}: {data}." for data in others]
    return HTML(Markup("<p>Data used here: {}. {}</p>").format(usual, " ".join(exceptions)))


def _table(results: pd.DataFrame, summary: pd.DataFrame, published: dict[str, Any]) -> pd.DataFrame:
    table = scores_table(summary)
    if any(published.values()):
        pairs = [published[method] for method in table.index]
        table["Paper, on robomimic's data"] = ["{:g}%, {:g}".format(*pair) if pair else "" for pair in pairs]
    first = results.groupby("method").first()
    table["Seeds × episodes"] = [f"{summary.seeds[m]:.0f} × {first.episodes[m]:.0f}" for m in table.index]
    if "practice_simulator_steps" in results and results.practice_simulator_steps.notna().any():
        steps = results.groupby("method").practice_simulator_steps.mean().fillna(0)
        table["Simulator steps in practice"] = [f"{steps[method]:,.0f}" for method in table.index]
    return table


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
    if row.outcome == UNKNOWN and not np.isnan(getattr(row, "detectable", np.nan)):
        found += f". It would most likely have shown a difference of {scale * row.detectable:.{digits}f}"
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


def _over_training(curves: pd.DataFrame, column: str) -> Figure:
    title, scale = {"loss": ("Training loss", 1), "success": ("Success (%)", 100), "return": ("Return", 1)}[column]
    figure = figures.panels(("Training step", title))
    shades = colours(curves.method)
    for method, rows in curves.dropna(subset=column).groupby("method", sort=False):
        points = across_seeds(rows, ["step"], (column,))
        spread = figures.error_bars(points, column, scale) if points.seeds.max() > 1 else None
        looks = figures.series(method, shades[method])
        figure.add_scatter(x=points.index, y=scale * points[column], error_y=spread, **looks)
    return figure


def _rows_of(view: dict[str, Any], reward: str, table: pd.DataFrame) -> pd.DataFrame:
    """In the order of the view's methods."""
    order = {method: place for place, method in enumerate(view["methods"])}
    rows = table[(table.dataset == view["dataset"]) & (table.reward == reward) & table.method.isin(order)]
    return rows.sort_values("method", key=lambda methods: methods.map(order), kind="stable")


def _view(view: dict[str, Any], tables: dict[str, pd.DataFrame]) -> tuple[pd.DataFrame | None, Figure | None]:
    if view["kind"] == "table":
        summary = across_seeds(tables["results"], ["method"])
        return _table(tables["results"], summary, view["methods"]), bars(summary)
    if view["kind"] == "paired":
        return paired(tables["episodes"]), None
    rows = tables["sweeps" if view["kind"] == "sweep" else "curves"]
    wanted = ["loss"] if view["kind"] == "loss" else ["success", "return"]
    column = next((name for name in wanted if name in rows and rows[name].notna().any()), None)
    if column is None:
        return None, None
    if view["kind"] == "sweep":
        groups = rows.groupby("method", sort=False)
        curves = {str(name): across_seeds(part, ["target", "in_data"]).reset_index() for name, part in groups}
        return steering(rows).round(2), plots.response(curves)
    return None, _over_training(rows, column)


def _draw(table: pd.DataFrame | None, figure: Figure | None, results: pd.DataFrame) -> None:
    if table is None and figure is None:
        return display(markup.note("Nothing to draw: train these with `sweep: true` or `evaluations:`."))
    if table is not None:
        display(markup.table(table, 2))
    if figure is not None:
        display(figure, _data_used(results))


class Shown(NamedTuple):
    title: str
    episodes: dict[str, pd.DataFrame]  # of each dataset and reward, one a row
    lead: str  # in plain words
    findings: list[str]
    tables: dict[str, pd.DataFrame]  # by the title of their view
    figures: dict[str, Figure]
    record: dict[str, str]  # how it was made


def _record(about: dict[str, Any], results: pd.DataFrame) -> dict[str, str]:
    results = results.reindex(columns=["dataset", "fingerprint", "hardware"]).fillna("not recorded")
    fingerprints = results.drop_duplicates(["dataset", "fingerprint"])
    return {
        "Study's command": about["command"] or "It was run from Python",
        "Study's hardware": "; ".join(results.hardware.unique()),
        "Study's data": "; ".join(f"{Path(row.dataset).name}: {row.fingerprint}" for row in fingerprints.itertuples()),
    }


def _summary(about: dict[str, Any], tables: dict[str, pd.DataFrame], claims: pd.DataFrame) -> Shown:
    episodes, sentences = {}, []
    for (dataset, reward), rows in tables["results"].groupby(["dataset", "reward"], sort=False):
        place = Path(dataset).name.removesuffix(".hdf5") + f" with the {reward} reward" * (reward != "auto")
        episodes[place] = tables["episodes"].merge(rows[["dataset", "reward"]].drop_duplicates())
        summary = across_seeds(rows, ["method"])
        summary = summary.sort_values(plots.measures_in(summary)[0], ascending=False)
        measure, texts = next(scores_table(summary).items())
        ranked = "; ".join(f"{method} {text}" for method, text in texts[:4].items())
        sentences.append(f"{measure} on {place}, highest first: {ranked}.")
    if "practice_simulator_steps" in tables["results"]:
        for method, steps in tables["results"].groupby("method").practice_simulator_steps.mean().dropna().items():
            sentences.append(
                f"{method} had more than the recordings: it also practised for {steps:,.0f} simulator steps."
            )
    if len(claims):
        sentences += [f"{row.claim}: {row.verdict}." for row in claims.drop_duplicates("claim").itertuples()]
    methods, trials = tables["results"].method.nunique(), len(tables["episodes"])
    ways = "one way" if methods == 1 else f"{methods} ways"
    lead = f"This study tested {ways} of teaching a simulated robot from recorded attempts, in {trials:,} new trials."
    if len(episodes) == 1 and methods > 1:
        lead += f" The one called “{texts.index[0]}” scored highest."
    return Shown(f"The study “{about['name']}”", episodes, lead, sentences, {}, {}, _record(about, tables["results"]))


def study(source: PathLike, *, official: bool = False, device: str | None = None) -> Shown:
    """Draw a finished study's folder. A name or a YAML file is run first, skipping the cells that are done."""
    folder = Path(source).expanduser()
    if not (folder / "study.json").exists():
        plan = read_study(source, official=official)
        run_study(plan, folder := Path("runs") / plan.name, device=device)
    about, tables = read_tables(folder)
    results = tables["results"]
    for row in results.dropna(subset="error").itertuples():
        display(markup.note(f"{row.method} on {row.dataset}, seed {row.seed}, failed: {row.error}"))
    tables["results"] = results = results[results.error.isna()]
    keep_colours(results.method)
    if len(claims := read_claims(folder)):
        show_claims(claims)
    views = about["views"] or {
        dataset: {"kind": "table", "dataset": dataset, "methods": dict.fromkeys(rows.method)}
        for dataset, rows in results.groupby("dataset", sort=False)
    }
    shown = _summary(about, tables, claims)
    for title, view in views.items():
        for reward in results.reward.unique():
            chosen = {name: _rows_of(view, reward, table) for name, table in tables.items()}
            if len(chosen["results"]):
                heading = dict.fromkeys([title, view["dataset"], *[f"{reward} reward"] * (reward != "auto")])
                display(HTML(Markup("<h4>{}</h4>").format(" · ".join(map(str, heading)))))
                table, figure = _view(view, chosen)
                _draw(table, figure, chosen["results"])
                name = title + f", {reward} reward" * (results.reward.nunique() > 1)
                if table is not None:
                    shown.tables[name] = table
                if figure is not None:
                    shown.figures[name] = figure
    return shown
