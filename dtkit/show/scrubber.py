"""A slider that shows a card for its position: live in JupyterLab, and precomputed in a report."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import ipywidgets

from dtkit.errors import DtkitError
from dtkit.show import markup

REMEMBERED = 128  # cards; each holds a clip of about 50 kB


class Scrubber(ipywidgets.VBox):
    """`card` takes the slider's value, then the value of each control. A report holds the cards at `stops`.

    Cards are made in the kernel's own thread. While it is busy the browser merges moves into the latest,
    so fast dragging queues nothing.
    """

    def __init__(
        self,
        label: str,
        slider: ipywidgets.FloatSlider | ipywidgets.IntSlider,
        card: Callable[..., str],
        stops: Sequence[float],
        backdrop: str = "",
        controls: Sequence[ipywidgets.ValueWidget] = (),
    ) -> None:
        self.label, self.slider, self.stops, self.backdrop, self.controls = label, slider, stops, backdrop, controls
        self.card = lru_cache(REMEMBERED)(card)
        slider.continuous_update, slider.readout, slider.layout = False, False, {"width": "100%", "margin": "0"}
        number = (ipywidgets.BoundedIntText if isinstance(slider.value, int) else ipywidgets.BoundedFloatText)(
            slider.value, min=slider.min, max=slider.max, step=slider.step, description=label
        )
        number.style.description_width = "initial"
        ipywidgets.jslink((slider, "value"), (number, "value"))  # in the browser, so a busy kernel delays nothing
        self.status, self.view = ipywidgets.Label(), ipywidgets.HTML()
        row = ipywidgets.HBox([number, *controls, self.status])
        super().__init__(
            [ipywidgets.HTML(markup.styled(backdrop), layout={"margin": "0"}), slider, row, self.view],
            layout={"max_width": "820px", "padding": "0 12px"},
        )
        self.add_class("dt-slider")
        for control in (slider, *controls):
            control.observe(self._refresh, "value")
        if not markup.in_report():
            self._refresh()

    def _refresh(self, change: object = None) -> None:
        self.status.value = "Working…"
        try:
            self.view.value = self.card(self.slider.value, *(control.value for control in self.controls))
        except DtkitError as error:  # JupyterLab would hide it in the log console
            self.view.value = markup.part("note", text=str(error))
        finally:
            self.status.value = ""

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        if not markup.in_report():
            return super()._repr_mimebundle_(**options)
        slider, rest = self.slider, [control.value for control in self.controls]
        cards = {stop: self.card(stop, *rest) for stop in sorted({*self.stops, slider.value})}
        track = {"low": slider.min, "high": max(slider.max, slider.min + 1e-9), "value": slider.value}
        return {"text/html": markup.part("scrubber", label=self.label, backdrop=self.backdrop, cards=cards, **track)}
