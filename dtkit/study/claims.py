"""Verdicts on a study's claims, from the 95% intervals of the differences that they predict."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from dtkit.data.dataset import with_reward
from dtkit.loading import load
from dtkit.study.plans import Cell, Comparison, Study
from dtkit.support.errors import DtkitError
from dtkit.support.intervals import ANY, detectable, mean_interval, widest

HOLDS, FAILS, UNKNOWN = "holds", "does not hold", "cannot tell"

Tables = dict[str, pd.DataFrame]
Row = dict[str, Any]


def check_claims(study: Study, cell: Cell) -> None:
    """Refuse those on this cell's dataset that it could never settle."""
    comparisons = [each for claim in study.claims.values() for each in claim if each.dataset == cell.dataset]
    if not comparisons:
        return
    data = load(cell.dataset, task=cell.own(cell.task), scale=cell.scale)
    for comparison in comparisons:
        if comparison.of_data:
            data.filter(quality=[comparison.more, comparison.less])
        if comparison.measure == "success" and not data.has_success:
            raise DtkitError(f"A claim measures success, which {cell.dataset} does not have. Measure the return.")


def _of_data(comparison: Comparison, cell: Cell) -> Row:
    """The dense return is that of a whole episode, as it was recorded."""
    data = load(cell.dataset, task=cell.own(cell.task), scale=cell.scale)
    if comparison.measure == "bonus return":
        data = with_reward(data, "bonus", cell.bonus)
    column = "rewards" if comparison.measure == "bonus return" else "dense"
    more, less = (
        np.array([getattr(episode, column).sum() for episode in data if episode.quality == quality])
        for quality in (comparison.more, comparison.less)
    )
    if min(len(more), len(less)) < 2:
        return {}
    low, high = stats.ttest_ind(more, less, equal_var=False).confidence_interval()  # Welch's
    return {"of_more": more.mean(), "of_less": less.mean(), "low": low, "high": high}


def _by_seed(comparison: Comparison, side: str, tables: Tables) -> pd.Series:
    rows = tables["sweeps" if comparison.method else "curves" if comparison.measure == "loss" else "results"]
    rows = rows[(rows.dataset == comparison.dataset) & (rows.method == (comparison.method or side))]
    if rows.empty:
        return pd.Series()
    if comparison.method:
        rows = rows.assign(shortfall=rows.target - rows["return"])
        rows = rows.sort_values("target", ascending=side == "highest target")
    values = rows.groupby("seed")[comparison.measure].last()
    return 0 * values if comparison.method and side == "zero" else values


def _of_policies(comparison: Comparison, tables: Tables) -> Row:
    """Paired by seed, which also sets the starts."""
    sides = [_by_seed(comparison, side, tables) for side in (comparison.more, comparison.less)]
    more, less = pd.concat(sides, axis=1).dropna().to_numpy(float).T
    if len(more) == 0:
        return {}
    limits = (-1, 1) if comparison.measure == "success" else ANY
    if len(more) > 1 and not comparison.method and comparison.measure != "loss":
        # Seeds that agree by chance must not claim more than their episodes show.
        episodes = tables["episodes"].query("dataset == @comparison.dataset")
        each = episodes.pivot(index=["seed", "episode"], columns="method", values=comparison.measure).astype(float)
        by_start = (each[comparison.more] - each[comparison.less]).dropna()
        low, high = widest(mean_interval(more - less, limits, len(by_start)), mean_interval(by_start, limits))
    else:
        low, high = mean_interval(more - less, limits)
    row = {"of_more": more.mean(), "of_less": less.mean(), "low": low, "high": high, "seeds": len(more)}
    return row | {"detectable": detectable((low, high), len(more))}


def verdict(intervals: Iterable[tuple[float, float]]) -> str:
    """A claim holds if every difference is above zero, and does not if any is below."""
    lows, highs = np.array(list(intervals)).T
    return FAILS if (highs < 0).any() else HOLDS if (lows > 0).all() else UNKNOWN


def judge(study: Study, tables: Tables) -> pd.DataFrame:
    """One row a comparison, with its own outcome and its claim's verdict."""
    results = tables["results"]
    measured = set(results.dataset[results.error.isna()])
    rows = []
    for claim, comparisons in study.claims.items():
        parts: list[Row] = []
        for comparison in comparisons:
            row: Row = {"claim": claim} | comparison.model_dump()
            row |= dict.fromkeys(("of_more", "of_less", "low", "high", "seeds", "detectable"), math.nan)
            if comparison.dataset in measured:
                cell = next(cell for cell in study.cells if cell.dataset == comparison.dataset)
                row |= _of_data(comparison, cell) if comparison.of_data else _of_policies(comparison, tables)
            parts.append(row | {"outcome": verdict([(row["low"], row["high"])])})
        rows += [row | {"verdict": verdict((each["low"], each["high"]) for each in parts)} for row in parts]
    return pd.DataFrame(rows)
