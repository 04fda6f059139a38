"""The one slider. It runs in the browser, on the cards that it has. In a live notebook it can ask for more."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import traitlets

from dtkit.show import markup
from dtkit.show.backlog import Backlog, Card, Job, Work
from dtkit.show.track import Track
from dtkit.show.widgets import Widget, static_html
from dtkit.support.progress import is_watched

LIVE_STOPS = 17
SLOTS = 256  # cards that a page gets back after a reload. A clip is about 50 kB.

# A trait for each card, since a trait travels whole whenever it changes.
_Slots: Any = type("Slots", (Widget,), {f"card_{slot}": traitlets.Any().tag(sync=True) for slot in range(SLOTS)})


class Scrubber(_Slots):
    """`kinds` are the cards at each value, the main one first. `stops` are the values that a static page holds.

    `at_once` is for cards that take no time to make: all of the stops are made now, and no others.
    """

    _esm = str(markup.asset("slider.js"))
    _css = str(markup.asset("slider.css"))
    settings = traitlets.Dict().tag(sync=True)
    value = traitlets.Float().tag(sync=True)  # as it was last released, which a page gets back after a reload
    seed = traitlets.Int().tag(sync=True)
    delivered = traitlets.Int().tag(sync=True)

    def __init__(
        self,
        track: Track,
        value: float,
        stops: Sequence[float],
        work: Work,
        *,
        kinds: Sequence[str] = ("clip",),
        seed: int = 0,
        folder: Path | None = None,
        at_once: bool = False,
        **words: Any,
    ) -> None:
        settings = track._asdict() | words | {"ticks": track.ticks(), "value": value, "seed": seed, "kinds": kinds}
        settings["can_ask"] = not at_once
        super().__init__(settings=settings | {"slots": SLOTS}, value=float(value), seed=seed)
        self.track, self.kinds, self.stops = track, kinds, stops
        self.first = Job(kinds[0], float(value), seed)
        self.backlog = Backlog(work, folder, self._deliver)
        self.is_live = is_watched()
        if self.is_live and at_once:
            for job in self._jobs([value, *stops], seed, kinds):
                self._deliver(self.backlog.make(job))
        elif self.is_live:
            self._deliver(self.backlog.make(self.first))  # here, since the worker takes seconds to start
            self.on_msg(lambda widget, message, buffers: self.ask(**message))
            self.ask([value], seed)

    @property
    def cards(self) -> list[Card]:
        return [getattr(self, f"card_{slot}") for slot in range(min(self.delivered, SLOTS))]

    def _deliver(self, card: Card) -> None:
        with self.hold_sync():
            setattr(self, f"card_{self.delivered % SLOTS}", card)
            self.delivered += 1

    def _jobs(self, values: Sequence[float], seed: int, kinds: Sequence[str]) -> list[Job]:
        return [Job(kind, float(value), int(seed)) for kind in kinds for value in values]

    def ask(self, values: Sequence[float], seed: int, compare: str = "") -> None:
        """The page's request: these values first, then what the grid lacks."""
        shown = [kind for kind in self.kinds if kind != "demonstration" or kind == compare]
        grid = self.track.grid(LIVE_STOPS)
        jobs = self._jobs(values, seed, shown) + self._jobs([self.first.value, *grid], seed, self.kinds)
        made = {Job(card["kind"], card["value"], card["seed"]) for card in self.cards}
        self.backlog.replace(job for job in jobs if job not in made)

    def _repr_html_(self) -> str:
        """Needs no kernel. A live one has only the cards that are already made, and is for a notebook that is saved."""
        jobs = self._jobs(sorted({self.first.value, *self.stops}), self.first.seed, self.kinds)
        cards = list(filter(None, map(self.backlog.kept if self.is_live else self.backlog.make, jobs))) or self.cards
        return static_html("slider", settings=self.settings, cards=cards)

    def __repr__(self) -> str:
        return f"Slider({self.settings['label']})"
