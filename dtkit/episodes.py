"""The record of one episode, whether it was read from a file or rolled out."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Shaped

Vector = Float[np.ndarray, " size"]
Rows = Float[np.ndarray, "step size"]


@dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """Row `t` holds what was seen, what was done, and the reward and success that followed."""

    observations: Float[np.ndarray, "step observation"]
    actions: Shaped[np.ndarray, "step ..."]  # one integer a step where actions are discrete
    rewards: Float[np.ndarray, " step"]  # under the dataset's reward rule
    dense: Float[np.ndarray, " step"]  # the simulator's own reward, which every rule starts from
    successes: Bool[np.ndarray, " step"]
    final_observation: Float[np.ndarray, " observation"] | None = None
    states: Float[np.ndarray, "step+1 state"] | None = None  # rows of time, qpos, qvel
    scene: tuple[float, ...] = ()  # what a state leaves out: the half-sizes of Lift's cube
    quality: str = "unlabelled"
    origin: str = "arrays"  # the kind of data: generated, robomimic, d4rl, minari, file, rollout or arrays
    source: str = ""  # the dataset or file, without its folder
    name: str = ""
    masks: tuple[str, ...] = ()
    seed: int | None = None

    def __post_init__(self) -> None:
        # Datasets share arrays, so an edit through one would silently change the others.
        for name in ARRAYS:
            if (array := getattr(self, name)) is not None:
                array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        return f"Episode({len(self)} steps, return {self.total:.1f}, success={self.success}, {self.quality})"

    @property
    def success(self) -> bool:
        return bool(self.successes.any())

    @property
    def total(self) -> float:
        """The episode's return."""
        return float(self.rewards.sum())

    @property
    def labels(self) -> dict[str, object]:
        """Every field that is not an array."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name not in ARRAYS}

    @classmethod
    def from_parts(cls, labels: dict[str, Any], **arrays: Any) -> Self:
        """The inverse of `labels`, after JSON has turned its tuples into lists."""
        labels = labels | {name: tuple(labels[name]) for name in ("scene", "masks")}
        return cls(**arrays, **labels)

    def until_success(self) -> Self:
        steps = int(self.successes.argmax()) + 1
        if not self.success or steps == len(self):
            return self
        return replace(
            self,
            **{name: getattr(self, name)[:steps] for name in STEP_ARRAYS},
            final_observation=self.observations[steps],
            states=None if self.states is None else self.states[: steps + 1],
        )


STEP_ARRAYS = ("observations", "actions", "rewards", "dense", "successes")
ARRAYS = (*STEP_ARRAYS, "final_observation", "states")
