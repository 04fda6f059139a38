"""A dataset: episodes of one task under one reward rule."""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from dtkit.data import arrays, export
from dtkit.data.rewards import Dense, Rule, describe_rule, relabel_episode
from dtkit.episodes import STEP_ARRAYS, Episode
from dtkit.errors import DtkitError, check_choice
from dtkit.files import PathLike
from dtkit.sim.tasks import Task, find_task

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Sequence[Episode]):
    episodes: tuple[Episode, ...]
    spec: Task  # the task in full: its simulator, robot and controller
    rule: Rule | None = None  # None until relabelled: whole episodes with the dense reward

    def __post_init__(self) -> None:
        object.__setattr__(self, "episodes", tuple(self.episodes))
        if len(shapes := {(each.observations.shape[1:], each.actions.shape[1:]) for each in self.episodes}) > 1:
            raise DtkitError(f"Episodes differ in their observation and action sizes: {shapes}. Keep them apart.")

    @classmethod
    def from_arrays(
        cls,
        observations: Sequence[ArrayLike],
        actions: Sequence[ArrayLike],
        rewards: Sequence[ArrayLike],
        *,
        success: Sequence[ArrayLike] | None = None,
        quality: Sequence[str] | None = None,
        task: str = "custom",
    ) -> "Dataset":
        """Each argument has one entry an episode. `task` names an environment to roll out in, if there is one."""
        episodes, spec = arrays.episodes_from(observations, actions, rewards, success, quality), find_task(task)
        arrays.check_fit(episodes[0], spec, "Episode 0")
        return cls(episodes, spec)

    @property
    def task(self) -> str:
        return self.spec.name

    @property
    def returns(self) -> Float[np.ndarray, " episode"]:
        return np.array([episode.total for episode in self])

    @property
    def has_success(self) -> bool:
        """Whether success means anything in this task. It does not in locomotion."""
        return self.spec.is_arm or any(episode.success for episode in self)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that training reads."""
        content = hashlib.sha256(json.dumps(asdict(self.spec), sort_keys=True).encode())
        for episode in self:
            content.update(str(len(episode)).encode())
            for name in STEP_ARRAYS:
                content.update(getattr(episode, name).tobytes())
        return content.hexdigest()[:16]

    def __len__(self) -> int:
        return len(self.episodes)

    def __iter__(self) -> Iterator[Episode]:
        return iter(self.episodes)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | np.ndarray | list[int]) -> "Dataset": ...
    def __getitem__(self, index: Any) -> "Episode | Dataset":
        if isinstance(index, int | np.integer):
            return self.episodes[index]
        return replace(self, episodes=tuple(self.episodes[number] for number in np.arange(len(self))[index]))

    def __add__(self, other: "Dataset") -> "Dataset":
        if self.spec != other.spec:
            raise DtkitError(f"Mixed tasks: {self.spec} and {other.spec}. Load and train each one apart.")
        if self.rule != other.rule:
            raise DtkitError(
                f"Mixed rewards: {self.rule or 'not relabelled'} and {other.rule or 'not relabelled'}. "
                "Relabel both with one rule, then add them."
            )
        return replace(self, episodes=self.episodes + other.episodes)

    def __repr__(self) -> str:
        return f"Dataset({self.task}, {len(self)} episodes, {sum(map(len, self))} steps, reward {self.rule or Dense()})"

    def filter(
        self,
        keep: Callable[[Episode], bool] | None = None,
        *,
        quality: str | Iterable[str] | None = None,
        mask: str | None = None,
        success: bool | None = None,
    ) -> "Dataset":
        """The episodes that meet every condition given."""
        qualities = [quality] if isinstance(quality, str) else list(quality or ())
        for name in qualities:
            check_choice("quality", name, sorted({episode.quality for episode in self}))
        if mask is not None:
            check_choice("mask", mask, sorted({name for episode in self for name in episode.masks}) or ["(none)"])
        chosen = [
            episode
            for episode in self
            if (keep is None or keep(episode))
            and (quality is None or episode.quality in qualities)
            and (mask is None or mask in episode.masks)
            and success in (None, episode.success)
        ]
        return replace(self, episodes=tuple(chosen))

    def table(self) -> "pd.DataFrame":
        """One row an episode."""
        import pandas as pd

        rows = [(each.source, each.name, each.quality, len(each), each.total, each.success) for each in self]
        return pd.DataFrame(rows, columns=["source", "name", "quality", "steps", "return", "success"])

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write a robomimic HDF5 file that `load` gives back exactly."""
        rule = None if self.rule is None else describe_rule(self.rule)
        return export.write(Path(path).expanduser(), self.episodes, self.spec, rule, overwrite)


def relabel(data: Dataset, rule: Rule) -> Dataset:
    """A new dataset, cut at each first success and rewarded by `rule`. It replaces any earlier relabelling."""
    try:
        inspect.signature(None if isinstance(rule, type) else rule).bind(*range(5))  # type: ignore[arg-type]
    except TypeError:
        raise DtkitError(
            "A rule is Dense(), Sparse(), SuccessBonus(n) or a function of (dense, success, step, observation, "
            f"action), not {rule!r}."
        ) from None
    return Dataset(tuple(relabel_episode(episode, rule) for episode in data), data.spec, rule)
