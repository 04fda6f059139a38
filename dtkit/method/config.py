"""Everything that decides how a policy is trained. docs/recipe.md gives the reasons for the defaults."""

import math
from dataclasses import fields, replace
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator
from pydantic.dataclasses import dataclass

from dtkit.support.errors import DtkitError, check_choice
from dtkit.support.validation import Number, Whole, refusing

_OPEN: Any = None  # left for `recipe.py` to settle from the data


@dataclass(frozen=True, kw_only=True, config=ConfigDict(extra="forbid"))
class Config:
    """A field left at None takes the default recipe's value for the data."""

    steps: Whole = Field(default=_OPEN, ge=1)  # of the optimiser
    seed: Whole = Field(default=0, ge=0, le=2**31)  # of the weights and the batches

    # Which steps are sampled
    episodes: Literal["all", "best"] = "all"  # as `sampling.best_episodes` has them
    emphasis: Number = Field(default=_OPEN, ge=0, le=1)  # the share of samples kept for the best episodes
    prefer_smooth: bool = _OPEN  # that share passes over episodes whose actions shake
    drop_pauses: bool = _OPEN  # leave out idle steps, and put them back evenly for a low target
    holdout: Number = Field(default=0.05, ge=0, le=0.5)  # the share of episodes kept for the held-out loss

    # Augmentation
    observation_noise: Number = Field(default=_OPEN, ge=0)  # its deviation, on standardised inputs
    mirror: bool = True  # add each episode's reflection, where a mirror is declared
    shift_look: bool = _OPEN  # render each frame under other lighting, colours and camera poses, where dtkit renders

    # Inputs
    context: Whole = Field(default=_OPEN, ge=1, le=1000)  # steps in a window
    tokens: Literal["joint", "separate"] = "joint"  # one a step, as in the paper, or the original's three
    use_return: bool = True
    use_action: bool = False  # the previous one
    use_rotations: bool = True  # declared quaternions as products of their parts, and declared frames
    use_ranks: bool = _OPEN  # each input's rank in the data, beside its value
    use_offsets: bool = True  # declared targets, and a declared hand's goals, are measured from where the robot is
    use_sums: bool = _OPEN  # actions that rest in a pause are predicted as their running sum
    encoder: Literal["small", "resnet18", "dinov2-small"] = "small"  # of pictures. The last two are pretrained.
    freeze_encoder: bool = True  # if it is pretrained
    condition: str = _OPEN  # how the return to go enters: one of `conditions.CONDITIONS`
    target_percentile: Number = Field(default=99, ge=0, le=100)  # of the data's returns: the default target

    # The transformer
    layers: Whole = Field(default=_OPEN, ge=1)
    width: Whole = Field(default=_OPEN, ge=1)
    heads: Whole = Field(default=4, ge=1)
    dropout: Number = Field(default=0, ge=0, le=0.9)  # on embeddings, attention weights and each block's outputs

    # Actions
    head: Literal["flow", "gmm", "gaussian", "mse"] = _OPEN  # choices always use cross-entropy
    modes: Whole = Field(default=5, ge=1)  # of a GMM
    min_deviation: Number = Field(default=0.05, ge=1e-4, le=1)  # of a GMM or a Gaussian
    squash: bool = False  # their samples pass through tanh
    chunk: Whole = Field(default=_OPEN, ge=1, le=1000)  # actions predicted at once
    execute: Whole = Field(default=_OPEN, ge=1, le=1000)  # how many of them are taken
    time_warp: bool = _OPEN  # a low target plays a chunk of declared actions more slowly
    temperature: Number = Field(default=_OPEN, ge=0)  # 0 takes the likeliest action, and 1 samples

    # AdamW
    batch: Whole = Field(default=_OPEN, ge=1)
    learning_rate: Number = Field(default=2e-3, gt=0, le=1e18)
    weight_decay: Number = Field(default=_OPEN, ge=0)
    warmup: Whole = Field(default=2000, ge=0)  # steps, and never more than a tenth of the run
    decay: bool = True  # of the learning rate, along a cosine
    clip: Number = Field(default=1, gt=0)  # the gradient's largest norm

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
        if self.width and self.width % self.heads:
            raise DtkitError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")
        if self.chunk and self.execute and self.execute > self.chunk:
            raise DtkitError(f"execute ({self.execute}) cannot exceed chunk ({self.chunk}).")

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        check_choice("preset", name, PRESETS)
        return cls(**PRESETS[name] | changes)

    def filled(self, values: dict[str, Any]) -> Self:
        """With what is left open taken from `values`, as far as that suits the chunk or execute that was given."""
        values = values | {
            "chunk": max(values["chunk"], self.execute or 1),
            "execute": min(values["execute"], self.chunk or values["chunk"]),
        }
        return replace(self, **{name: values[name] for name in OPEN if getattr(self, name) is None})


SETTINGS = [field.name for field in fields(Config)]
OPEN = [name for name, field in vars(Config)["__pydantic_fields__"].items() if field.default is None]

# Without anything that dtkit adds to the published methods.
_PLAIN = {
    "emphasis": 0,
    "prefer_smooth": False,
    "observation_noise": 0,
    "time_warp": False,
    "mirror": False,
    "shift_look": False,
    "use_rotations": False,
    "use_ranks": False,
    "use_offsets": False,
    "drop_pauses": False,
    "use_sums": False,
    "condition": "return",
    "target_percentile": 95,
    "chunk": 1,
    "execute": 1,
    "temperature": 0,
    "min_deviation": math.exp(-5),
    "use_action": True,
    "steps": 100_000,
    "weight_decay": 1e-4,
    "decay": False,
}
# Section III of the paper. Where it is silent, the defaults of its released code.
_PAPER = _PLAIN | {
    "context": 3,
    "head": "gmm",
    "squash": True,
    "temperature": 1,
    "dropout": 0.05,
    "batch": 256,
    "learning_rate": 5e-4,
    "clip": 5,
}
# Chen et al. (2021).
_ORIGINAL = _PLAIN | {
    "context": 20,
    "tokens": "separate",
    "head": "mse",
    "layers": 3,
    "width": 128,
    "heads": 1,
    "dropout": 0.1,
    "batch": 64,
    "learning_rate": 1e-4,
    "warmup": 10_000,
    "clip": 0.25,
}
# The default, less what it makes of the return.
_CLONING = {"use_return": False, "time_warp": False, "prefer_smooth": False}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper-small": _PAPER | {"layers": 3, "width": 200},
    "paper-large": _PAPER | {"layers": 4, "width": 512},
    "original": _ORIGINAL,
    "bc": _CLONING | {"emphasis": 0},
    "filtered-bc": _CLONING | {"episodes": "best"},
}
