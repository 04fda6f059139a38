"""Widgets for looking at data."""

import ipywidgets
import numpy as np

from dtkit.data.dataset import Dataset, relabel
from dtkit.rewards import SuccessBonus
from dtkit.show import markup
from dtkit.show.scrubber import Scrubber


def episode_browser(data: Dataset) -> Scrubber:
    """A report holds the middle episode of each quality."""

    def card(index: int) -> str:
        episode = data[index]
        facts = {"Episode": f"{index} ({episode.name})", "Quality": episode.quality, "Steps": len(episode)}
        facts |= {"Return": f"{episode.total:.1f}"}
        facts |= {"Outcome": "Succeeded" if episode.success else "Failed"} if data.has_success else {}
        return markup.part("card", video=markup.video(data, index), facts=facts)

    groups = data.table().groupby("quality").indices.values()
    stops = sorted(int(indices[len(indices) // 2]) for indices in groups)[:8]
    return Scrubber("Episode", ipywidgets.IntSlider(stops[0], max=len(data) - 1), card, stops)


def bonus_slider(data: Dataset, bonus: float = 500) -> Scrubber:
    def card(value: float) -> str:
        table = relabel(data, SuccessBonus(value)).table()
        means = table.groupby("quality", sort=False)["return"].mean()
        verdict = "From highest to lowest: " + ", ".join(means.sort_values(ascending=False).index) + "."
        title = f"Mean return with a bonus of {value:g}"
        return markup.part("bars", title=title, values=means.to_dict(), verdict=verdict)

    top = max(1000, bonus)
    stops = (np.array([0, 0.05, 0.1, 0.2, 0.3, 0.75, 1]) * top).tolist()
    return Scrubber("Bonus", ipywidgets.FloatSlider(bonus, max=top, step=10), card, stops)
