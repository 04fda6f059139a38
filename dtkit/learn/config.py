"""Everything that decides how a policy is trained."""

import math
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, Self

from dtkit.data.dataset import Dataset
from dtkit.errors import DtkitError, check_choice


def _number(default: float | None, least: float, most: float = math.inf, *, whole: bool = False) -> Any:
    return field(default=default, metadata={"range": (least, most), "kind": Integral if whole else Real})


def _choice(default: object, *choices: object) -> Any:
    return field(default=default, metadata={"choices": choices})


@dataclass(frozen=True, kw_only=True)
class Config:
    """A field left at None takes the best value known for the data. docs/api.md explains each."""

    steps: int = _number(None, 1, whole=True)
    seed: int = _number(0, 0, 2**31, whole=True)

    # Data
    episodes: str = _choice("all", "all", "best")
    emphasis: float = _number(None, 0, 1)
    ranked: bool = _choice(None, True, False)
    steady: bool = _choice(None, True, False)
    holdout: float = _number(0.05, 0, 0.5)

    # Inputs
    context: int = _number(1, 1, 1000, whole=True)
    tokens: str = _choice("joint", "joint", "separate")
    target_percentile: float = _number(None, 0, 100)
    use_return: bool = _choice(True, True, False)
    use_action: bool = _choice(False, True, False)
    use_pace: bool = _choice(True, True, False)
    use_rotations: bool = _choice(True, True, False)
    reachable: bool = _choice(None, True, False)
    guidance: float = _number(None, 0)
    pace_noise: float = _number(None, 0)

    # Network
    layers: int = _number(3, 1, whole=True)
    width: int = _number(96, 1, whole=True)
    heads: int = _number(4, 1, whole=True)
    dropout: float = _number(0.0, 0, 0.9)

    # Actions
    head: str = _choice(None, "gmm", "gaussian", "mse")
    modes: int = _number(5, 1, whole=True)
    min_deviation: float = _number(0.05, 1e-4, 1)
    chunk: int = _number(None, 1, 1000, whole=True)
    execute: int = _number(None, 1, 1000, whole=True)

    # Optimiser
    batch: int = _number(128, 1, whole=True)
    learning_rate: float = _number(2e-3, 1e-12)
    weight_decay: float = _number(None, 0)
    warmup: int = _number(2000, 0, whole=True)
    decay: bool = _choice(True, True, False)
    clip: float = _number(1.0, 1e-12)

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if value is None and spec.default is None:
                continue
            if "choices" in spec.metadata:
                check_choice(spec.name, value, spec.metadata["choices"])
                value = spec.metadata["choices"][spec.metadata["choices"].index(value)]
            else:
                (least, most), kind = spec.metadata["range"], spec.metadata["kind"]
                number: Any = value
                if isinstance(value, bool) or not isinstance(value, kind) or not least <= number <= min(most, 1e18):
                    wanted = "a whole number" if kind is Integral else "a number"
                    limits = f"from {least} " + ("up" if most == math.inf else f"to {most}")
                    raise DtkitError(f"{spec.name} must be {wanted} {limits}, not {value!r}.")
                value = int(number) if kind is Integral else float(number)
            object.__setattr__(self, spec.name, value)  # plain types, so that equal configs are stored alike
        if self.width % self.heads:
            raise DtkitError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")
        if self.chunk and self.execute and self.execute > self.chunk:
            raise DtkitError(f"execute ({self.execute}) cannot exceed chunk ({self.chunk}).")

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        check_choice("preset", name, PRESETS)
        for setting in changes:
            check_choice("setting", setting, [spec.name for spec in fields(cls)])
        return cls(**PRESETS[name] | changes)

    def for_data(self, data: Dataset) -> Self:
        """This config with nothing left open."""
        recipe: dict[str, Any]
        if data.has_success:
            # About three passes over large data. As many steps would learn small data by heart.
            steps = min(max(sum(map(len, data)) // 40, 6000), 16_000)
            recipe = _GOAL | {"steps": steps} | (_STEERED if self.use_return else {}) | _TASKS.get(data.task, {})
        else:
            recipe = _ENDLESS.copy()
        recipe["chunk"] = max(recipe["chunk"], self.execute or 1)
        recipe["execute"] = min(recipe["execute"], self.chunk or recipe["chunk"])
        return replace(self, **{name: value for name, value in recipe.items() if getattr(self, name) is None})


# The default by kind of task, then by name. docs/recipe.md gives the reasons.
_ENDLESS: dict[str, Any] = dict(
    steps=12_000, head="mse", chunk=1, execute=1, emphasis=0.6, pace_noise=0.05, weight_decay=1e-4,
    ranked=False, steady=False, reachable=False, guidance=0, target_percentile=99,
)  # fmt: skip
_GOAL: dict[str, Any] = dict(
    head="gmm", chunk=8, execute=4, emphasis=0.75, pace_noise=0.1, weight_decay=0.5,
    ranked=False, steady=False, reachable=True, guidance=0, target_percentile=99,
)  # fmt: skip
# Steady draws leave less noise to learn by heart. The baselines draw it all, and keep the strong weight decay.
_STEERED = dict(ranked=True, steady=True, weight_decay=0.15, pace_noise=0.05)
_TASKS: dict[str, dict[str, Any]] = {
    "lift": _GOAL | dict(guidance=1),  # it gains nothing from _STEERED, and follows slow targets worse
    "square": dict(steps=16_000),
}

# Without anything that dtkit adds to the paper.
_PLAIN = dict(
    emphasis=0, ranked=False, steady=False, use_pace=False, use_rotations=False, reachable=False, guidance=0,
    pace_noise=0, target_percentile=95, chunk=1, execute=1, min_deviation=math.exp(-5),
)  # fmt: skip
# Section III of the paper. Where it is silent, the defaults of its released code.
_PAPER = _PLAIN | dict(
    steps=100_000, context=3, use_action=True, head="gmm", dropout=0.05, batch=256, learning_rate=5e-4,
    weight_decay=1e-4, decay=False, clip=5,
)  # fmt: skip
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper-small": _PAPER | dict(layers=3, width=200),
    "paper-large": _PAPER | dict(layers=4, width=512),
    "original": _PLAIN | dict(
        steps=100_000, context=20, tokens="separate", use_action=True, head="mse", layers=3, width=128, heads=1,
        dropout=0.1, batch=64, learning_rate=1e-4, weight_decay=1e-4, warmup=10_000, decay=False, clip=0.25,
    ),
    # The baselines keep the default's size and optimiser, so that their budget is equal.
    "bc": _PLAIN | dict(use_return=False, head="gaussian"),
    "filtered-bc": dict(use_return=False, episodes="best"),
}  # fmt: skip
