"""One colour for each quality and each method, in every figure."""

import zlib

from plotly.colors import qualitative

# Qualities run from warm (poor) to cool (good), and stay apart under common colour blindness.
_WARM_TO_COOL = ("#d55e00", "#e69f00", "#8a8f98", "#56b4e9", "#0060a8")
COLOURS = {
    **dict(zip(("machine", "worse", "okay", "better", "proficient"), _WARM_TO_COOL, strict=True)),
    **dict(zip(("poor", "weak", "fair", "good", "best"), _WARM_TO_COOL, strict=True)),
    "DT": "#007a5a",
    "BC": "#cc79a7",
    "Filtered BC": "#6b4fbb",
    "Default": "#007a5a",
    "Naive BC": "#cc79a7",
    "Proficient BC": "#0060a8",
    "Return-conditioned BC": "#b8860b",
    "DT-1": "#17becf",
    "DT-3": "#1f4e79",
    "DT-10": "#8c564b",
    "DT-20": "#d62728",
}
_OTHERS = qualitative.Safe + qualitative.T10


def colour(name: str) -> str:
    name = name.removesuffix(", large")
    return COLOURS.get(name) or _OTHERS[zlib.crc32(name.encode()) % len(_OTHERS)]
