"""Where values lie along a slider, from place 0 to place 1."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from dtkit.policy import Returns

BINS = 60
SUCCESSES = (0.22, 0.94)  # their stretch, where an even track would give them less
TICK_GAP = 0.1  # the least, so that labels fit on a phone


class Track(NamedTuple):
    """Straight between its knots."""

    values: list[float]
    places: list[float]
    digits: int

    def place_of(self, values: Any) -> Any:
        return np.interp(values, self.values, self.places)

    def grid(self, count: int) -> list[float]:
        """Evenly along the track, coarse first: the ends and the middle, then the quarters, and so on."""
        order = sorted(range(count), key=lambda index: -math.gcd(index, 2**30))
        values = np.interp(np.linspace(0, 1, count)[order], self.places, self.values)
        return list(dict.fromkeys(values.round(self.digits).tolist()))

    def ticks(self) -> list[tuple[float, str]]:
        """Round numbers, spaced for each stretch. The longest stretch has first choice."""
        ticks: dict[float, str] = {}
        for stretch in np.argsort(-np.diff(self.places)):
            low, high = self.values[stretch : stretch + 2]
            least = (high - low) * TICK_GAP / (self.places[stretch + 1] - self.places[stretch])
            power = 10.0 ** math.floor(math.log10(least))
            gap = max(next(power * each for each in (1, 2, 5, 10) if power * each >= least), 10.0**-self.digits)
            for value in gap * np.arange(math.ceil(low / gap), math.floor(high / gap) + 1):
                place = float(self.place_of(value))
                if place < 0.98 and all(abs(place - other) > 0.9 * TICK_GAP for other in ticks):
                    ticks[place] = f"{value + 0.0:.10g}"
        return sorted(ticks.items())

    def histogram(self, values: Returns) -> list[float]:
        """Square roots, so that a few episodes show beside many. The highest is 1."""
        heights = np.sqrt(np.histogram(self.place_of(values), BINS, (0, 1))[0])
        return (heights / heights.max()).round(3).tolist()


def even_track(low: float, high: float, digits: int) -> Track:
    return Track([low, max(high, low + 10.0**-digits)], [0, 1], digits)


def _digits(span: float) -> int:
    """So that a span has 100 to 1,000 values."""
    return 2 - math.floor(math.log10(span))


def track_of_returns(returns: Returns, successes: Bool[np.ndarray, " episode"]) -> Track:
    """A little past the data at both ends. Successes get most of it, however narrow their returns."""
    least, most = float(returns.min()), float(returns.max())
    span = (most - least) or max(abs(most), 1)
    low = 0 if 0 <= least < 0.2 * span else least - 0.1 * span
    start, end = np.percentile(returns[successes], [2, 100]).tolist() if successes.any() else (least, least)
    share = SUCCESSES[1] - SUCCESSES[0]
    if not 1e-4 * span < end - start < share * span or end < most:
        digits = _digits(span)
        return even_track(round(low, digits), round(most + 0.1 * span, digits), digits)
    digits = _digits(end - start)
    knots = np.round([low, start, end, end + 0.1 * (end - start)], digits).tolist()
    return Track(knots, [0, *SUCCESSES, 1], digits)
