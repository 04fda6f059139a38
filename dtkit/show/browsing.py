"""Sliders for looking at data."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dtkit.data.dataset import Dataset, relabel
from dtkit.policy import Returns
from dtkit.records.rewards import Dense
from dtkit.show import cards
from dtkit.show.backlog import Card, Job
from dtkit.show.palette import colours
from dtkit.show.scrubber import Scrubber
from dtkit.show.track import even_track


def episode_browser(data: Dataset) -> Scrubber:
    """A report holds the middle episode of each quality."""

    def work(job: Job) -> Callable[[], Card]:
        index = min(int(job.value), len(data) - 1)
        return partial(cards.recording, data[[index]], index, data.has_success)

    groups = data.table().groupby("quality").indices.values()
    stops = sorted(int(indices[len(indices) // 2]) for indices in groups)[:8]
    return Scrubber(even_track(0, len(data) - 1, 0), stops[0], stops, work, label="Episode")


def pairs_ranked(data: Dataset, returns: Returns | None = None) -> float:
    """Of the pairs in which one episode succeeds and the other fails or is later, the % that its return ranks first."""
    merit = np.array([1 / (1 + episode.successes.argmax()) if episode.success else 0 for episode in data])
    returns = data.returns if returns is None else returns
    right = pairs = 0
    for level in np.unique(merit):
        worse = np.sort(returns[merit < level])
        right += worse.searchsorted(returns[merit == level]).sum()
        pairs += len(worse) * (merit == level).sum()
    return 100 * right / pairs if pairs else np.nan


def bonus_slider(data: Dataset, bonus: float = 500) -> Scrubber:
    """Each quality's mean return under Equation 1. Its `value` is the bonus at which it was left."""
    table = relabel(data, Dense()).table()
    first_success = np.array([1 + episode.successes.argmax() for episode in data])

    def card(value: float) -> Card:
        returns = table["return"] + table.success * (value - first_success).clip(min=0)
        means = returns.groupby(table.quality, sort=False).mean()
        order = ", ".join(means.sort_values(ascending=False).index)
        bars = [[name, means[name], colour] for name, colour in colours(means.index).items()]
        agreement = pairs_ranked(data, returns.to_numpy())
        ranked = "" if np.isnan(agreement) else f" It ranks {agreement:.1f}% of pairs of episodes rightly."
        return {
            "bars": bars,
            "text": f"Mean return with a bonus of {value:g}. From highest to lowest: {order}.{ranked}",
        }

    track = even_track(0, max(1000, bonus), 0)
    options = {"kinds": ["bars"], "at_once": True, "label": "Bonus"}
    return Scrubber(track, bonus, track.grid(101), lambda job: partial(card, job.value), **options)  # type: ignore[arg-type]
