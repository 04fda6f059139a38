"""95% intervals. None has a width of zero."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

Interval = tuple[float, float]

ANY: Interval = (-math.inf, math.inf)
POWER = 0.8


def widest(*intervals: Interval) -> Interval:
    lows, highs = zip(*intervals, strict=True)
    return min(lows), max(highs)


def rate_interval(successes: int, episodes: int) -> Interval:
    """Wilson's, which stays honest at 0% and 100%."""
    low, high = stats.binomtest(successes, episodes).proportion_ci(method="wilson")
    return float(low), float(high)


def _unanimous(value: float, trials: int, limits: Interval) -> Interval:
    """A share of other outcomes could have gone unseen. They lie at the limits or, without one, as far again."""
    unseen = 1 - 0.025 ** (1 / trials)
    below, above = (gap if math.isfinite(gap) else max(abs(value), 1) for gap in (value - limits[0], limits[1] - value))
    return value - unseen * below, value + unseen * above


def mean_interval(values: ArrayLike, limits: Interval = ANY, trials: int | None = None) -> Interval:
    """Student's, within what can occur. One value has none. `trials` counts the episodes, if the values are means."""
    values = np.asarray(values, dtype=float)
    if values.size < 2:
        return math.nan, math.nan
    mean = float(values.mean())
    if np.ptp(values) <= 1e-9 * abs(mean):
        return _unanimous(mean, trials or values.size, limits)
    half = stats.t.ppf(0.975, values.size - 1) * stats.sem(values)
    low, high = np.clip([mean - half, mean + half], *limits).tolist()
    return low, high


def detectable(interval: Interval, seeds: int) -> float:
    """The true difference that an interval this wide would tell from zero four times in five."""
    edge, power = stats.t.ppf([0.975, POWER], seeds - 1)
    return float((interval[1] - interval[0]) / 2 * (edge + power) / edge)
