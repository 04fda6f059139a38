"""95% intervals."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

Interval = tuple[float, float]


def clamped(interval: Interval, limits: Interval) -> Interval:
    """Within what can occur."""
    low, high = np.clip(interval, *limits).tolist()
    return low, high


def rate_interval(successes: int, episodes: int) -> Interval:
    """Wilson's, which stays honest at 0% and 100%."""
    low, high = stats.binomtest(successes, episodes).proportion_ci(method="wilson")
    return float(low), float(high)


def mean_interval(values: ArrayLike) -> Interval:
    """Student's. One value has none."""
    values = np.asarray(values, dtype=float)
    if values.size < 2:
        return math.nan, math.nan
    half = stats.t.ppf(0.975, values.size - 1) * stats.sem(values)
    return float(values.mean() - half), float(values.mean() + half)
