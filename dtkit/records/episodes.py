"""The record of one episode, whether it was read from a file or rolled out."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from dtkit.records.pictures import Pictures

Vector = Float[np.ndarray, " size"]
Rows = Float[np.ndarray, "step size"]
Scene = tuple[float, ...]  # what a state row leaves out, such as the half-sizes of a cube


class Mark(NamedTuple):
    """A label on the steps from `start` to before `stop`."""

    label: str  # success, failure, bad or takeover
    start: int
    stop: int


def stretches(flags: Bool[np.ndarray, " step"]) -> list[tuple[int, int]]:
    """The start and stop of each run of true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """Row `t` holds what was seen, what was done, and the reward and success that followed."""

    observations: Float[np.ndarray, "step observation"]
    actions: Shaped[np.ndarray, "step ..."]  # one integer a step where actions are discrete
    rewards: Float[np.ndarray, " step"]  # under the dataset's reward rule
    dense: Float[np.ndarray, " step"]  # the simulator's own reward, which every rule starts from
    successes: Bool[np.ndarray, " step"]
    final_observation: Float[np.ndarray, " observation"] | None = None
    states: Float[np.ndarray, "step+1 state"] | None = None  # the simulator's
    scene: Scene = ()
    terminated: bool = False  # the task itself ended it, by success or by a fall
    judged: bool = False  # something said whether it succeeded, so no success means failure
    quality: str = "unlabelled"
    origin: str = "arrays"  # the kind of data: generated, rollout, arrays, file, or a publisher such as robomimic
    source: str = ""  # the dataset or file, without its folder
    name: str = ""
    masks: tuple[str, ...] = ()
    task: str = ""  # what the robot was told to do, where a dataset holds several things
    seed: int | None = None  # of a rollout
    films: tuple[str, ...] = ()  # one for each camera, unless its pictures follow from the states
    marks: tuple[Mark, ...] = ()  # from a person's labels, or a recording's own flags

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
    def is_labelled(self) -> bool:
        """Whether its success is known. An environment may mention success only when it comes."""
        return self.judged or self.success or self.seed is not None

    @property
    def has_rewards(self) -> bool:
        """Beyond 1 for success."""
        return not np.array_equal(self.dense, self.successes)

    def marked(self, label: str) -> Bool[np.ndarray, " step"]:
        flags = np.zeros(len(self), bool)
        for mark in self.marks:
            flags[mark.start : mark.stop] |= mark.label == label
        return flags

    @property
    def truncated(self) -> bool:
        """Whether it was cut off, by a horizon or by whoever recorded it."""
        return not self.terminated

    @property
    def last_seen(self) -> Vector:
        """The observation after the last action or, where that was not recorded, the one before it."""
        return self.observations[-1] if self.final_observation is None else self.final_observation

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
        labels = labels | {name: tuple(labels.get(name, ())) for name in ("scene", "masks", "films")}
        labels["marks"] = tuple(map(Mark._make, labels.get("marks", ())))
        return cls(**arrays, **labels)

    @property
    def digest(self) -> str:
        """Of what was seen and done at first, so that it outlasts a cut at another moment of success."""
        return hashlib.sha256(self.observations[:64].tobytes() + self.actions[:64].tobytes()).hexdigest()[:12]

    def sort_key(self) -> tuple[float, list[float], bytes]:
        """An order by content, so that the order in which datasets were added changes nothing."""
        return self.total, self.observations[-1].tolist(), self.actions.tobytes()

    def until_success(self) -> Self:
        """The episode as a task that ends at success would have left it."""
        if not self.success:
            return self
        steps = int(self.successes.argmax()) + 1
        if steps == len(self):
            return replace(self, terminated=True)
        return replace(
            self,
            **{name: getattr(self, name)[:steps] for name in STEP_ARRAYS},
            final_observation=self.observations[steps],
            states=None if self.states is None else self.states[: steps + 1],
            terminated=True,
        )


STEP_ARRAYS = ("observations", "actions", "rewards", "dense", "successes")
ARRAYS = (*STEP_ARRAYS, "final_observation", "states")


class Running(NamedTuple):
    """The episodes of a batch that have not ended, and what their last step gave."""

    slots: Int[np.ndarray, " running"]
    observations: Float[np.ndarray, "running observation"]
    dense: Float[np.ndarray, " running"] | None  # None where nothing measures it
    successes: Bool[np.ndarray, " running"]
    look: Callable[[], Pictures] | None = None  # what the cameras see. It renders, so call it only when needed.
