"""Everything that decides how a policy is trained."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator
from pydantic.dataclasses import dataclass

from dtkit.episodes import Episode
from dtkit.errors import DtkitError, check_choice
from dtkit.validation import Number, Whole, refusing

if TYPE_CHECKING:
    from dtkit.method.features import Shape

_OPEN: Any = None  # left for the data to settle


@dataclass(frozen=True, kw_only=True, config=ConfigDict(extra="forbid"))
class Config:
    """A field left at None takes the best value known for the data. docs/api.md explains each."""

    steps: Whole = Field(default=_OPEN, ge=1)
    seed: Whole = Field(default=0, ge=0, le=2**31)

    # Data
    episodes: Literal["all", "best"] = "all"
    emphasis: Number = Field(default=_OPEN, ge=0, le=1)
    ranked: bool = _OPEN
    steady: bool = _OPEN
    holdout: Number = Field(default=0.05, ge=0, le=0.5)

    # Inputs
    context: Whole = Field(default=1, ge=1, le=1000)
    tokens: Literal["joint", "separate"] = "joint"
    target_percentile: Number = Field(default=_OPEN, ge=0, le=100)
    use_return: bool = True
    use_action: bool = False
    use_pace: bool = True
    use_rotations: bool = True
    reachable: bool = _OPEN
    guidance: Number = Field(default=_OPEN, ge=0)
    pace_noise: Number = Field(default=_OPEN, ge=0)

    # Network
    layers: Whole = Field(default=3, ge=1)
    width: Whole = Field(default=96, ge=1)
    heads: Whole = Field(default=4, ge=1)
    dropout: Number = Field(default=0.0, ge=0, le=0.9)

    # Actions
    head: Literal["gmm", "gaussian", "mse"] = _OPEN
    modes: Whole = Field(default=5, ge=1)
    min_deviation: Number = Field(default=0.05, ge=1e-4, le=1)
    chunk: Whole = Field(default=_OPEN, ge=1, le=1000)
    execute: Whole = Field(default=_OPEN, ge=1, le=1000)

    # Optimiser
    batch: Whole = Field(default=128, ge=1)
    learning_rate: Number = Field(default=2e-3, ge=1e-12)
    weight_decay: Number = Field(default=_OPEN, ge=0)
    warmup: Whole = Field(default=2000, ge=0)
    decay: bool = True
    clip: Number = Field(default=1.0, ge=1e-12)

    @field_validator("*", mode="wrap")
    @classmethod
    def _open_or_valid(cls, value: Any, validate: Any, info: ValidationInfo) -> Any:
        return None if value is None and info.field_name in OPEN else validate(value)

    @model_validator(mode="wrap")
    @classmethod
    def _refuse(cls, given: Any, validate: Any) -> Self:
        with refusing(", ".join(SETTINGS)):
            return validate(given)

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise DtkitError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")
        if self.chunk and self.execute and self.execute > self.chunk:
            raise DtkitError(f"execute ({self.execute}) cannot exceed chunk ({self.chunk}).")

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        check_choice("preset", name, PRESETS)
        return cls(**PRESETS[name] | changes)

    def following(self, first: "Config") -> Self:
        """For fine-tuning: what is left open is as the first run had it."""
        return replace(self, **{name: getattr(first, name) for name in SETTINGS if getattr(self, name) is None})

    def for_data(self, data: Sequence[Episode], shape: "Shape") -> Self:
        """This config with nothing left open."""
        recipe: dict[str, Any]
        if shape.ends_at_goal:
            # About three passes over large data. As many steps would learn small data by heart.
            steps = min(max(sum(map(len, data)) // 40, 6000), 16_000)
            recipe = _GOAL | {"steps": steps} | (_STEERED if self.use_return else {})
        else:
            recipe = _ENDLESS.copy()
        recipe["chunk"] = max(recipe["chunk"], self.execute or 1)
        recipe["execute"] = min(recipe["execute"], self.chunk or recipe["chunk"])
        return replace(self, **{name: value for name, value in recipe.items() if getattr(self, name) is None})


SETTINGS = [spec.name for spec in fields(Config)]
OPEN = [name for name, spec in Config.__pydantic_fields__.items() if spec.default is None]  # type: ignore[attr-defined]

# The default by kind of task. docs/recipe.md gives the reasons.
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
