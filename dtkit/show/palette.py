"""Colours that read on a light page and on a dark one."""

import colorsys
from collections.abc import Iterable
from itertools import chain, count

from plotly.colors import label_rgb

GREY = "#7d8590"
GREEN = "#009e73"
RED = "#d55e00"

# Qualities run from warm (poor) to cool (good), and stay apart under common colour blindness.
_WARM_TO_COOL = (RED, "#e69f00", "#8a8f98", "#56b4e9", "#2678d1")
_USUAL = {
    **dict(zip(("machine", "worse", "okay", "better", "proficient"), _WARM_TO_COOL, strict=True)),
    **dict(zip(("poor", "weak", "fair", "good", "best"), _WARM_TO_COOL, strict=True)),
    "DT": GREEN,
    "Default": GREEN,
    "BC": "#cc79a7",
    "Naive BC": "#cc79a7",
    "Filtered BC": "#8468d8",
}
_OTHERS = ("#2678d1", RED, GREEN, "#e69f00", "#8468d8", "#cc79a7", "#56b4e9", "#a0714f", "#9aa300", "#8a8f98")
_kept: dict[str, str] = {}


def _turn_of_the_wheel(number: int) -> str:
    """Golden angles, so that each new hue falls in the widest gap."""
    return label_rgb([round(255 * part) for part in colorsys.hls_to_rgb(number * 0.381966 % 1, 0.5, 0.6)])


def keep_colours(names: Iterable[object]) -> None:
    """Later figures give each of these names one colour, whichever others they show."""
    _kept.clear()
    _kept.update(colours(names))


def colours(names: Iterable[object]) -> dict[str, str]:
    """A different one for each name in a figure. A quality or a usual method has the same in every figure."""
    texts = list(dict.fromkeys(map(str, names)))
    chosen: dict[str, str] = {}
    usual = _USUAL | _kept
    for name in texts:
        if name in usual and usual[name] not in chosen.values():
            chosen[name] = usual[name]
    unused = chain([each for each in _OTHERS if each not in chosen.values()], map(_turn_of_the_wheel, count()))
    return {name: chosen.get(name) or next(unused) for name in texts}
