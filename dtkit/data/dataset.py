"""A dataset: episodes of one task under one reward rule."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from dtkit.data import arrays, saved
from dtkit.data.filming import filmed
from dtkit.episodes import STEP_ARRAYS, Episode
from dtkit.errors import DtkitError, check_choice
from dtkit.files import PathLike
from dtkit.pictures import Picture, read_frames
from dtkit.rewards import Dense, Rule, Sparse, SuccessBonus, check_rule, episode_rewards
from dtkit.tasks import TaskLike, find_task
from dtkit.tasks.task import Task

if TYPE_CHECKING:
    import pandas as pd

REWARDS = ("auto", "bonus", "dense", "sparse")  # as notebooks and studies name them


def _check_sizes(episodes: Iterable[Episode]) -> None:
    shapes = {(episode.observations.shape[1:], episode.actions.shape[1:]) for episode in episodes}
    if len(shapes) > 1:
        raise DtkitError(f"Episodes differ in their observation and action sizes: {shapes}. Keep them apart.")


class Dataset(Sequence[Episode]):
    """`spec` is the task in full. `rule` is None until relabelling: whole episodes, with the task's own reward."""

    def __init__(self, episodes: Iterable[Episode], spec: Task, rule: Rule | None = None) -> None:
        self.spec = spec
        self.rule = rule
        # A sum appends to its first part's list, of which each dataset sees only its own count.
        # So adding in a loop takes linear time.
        self._list = list(episodes)
        self._count = len(self._list)
        _check_sizes(self._list)

    @classmethod
    def from_arrays(
        cls,
        observations: Sequence[ArrayLike | Mapping[str, ArrayLike]],
        actions: Sequence[ArrayLike],
        rewards: Sequence[ArrayLike] | None = None,
        *,
        success: Sequence[ArrayLike] | None = None,
        terminated: Sequence[bool] | None = None,
        quality: Sequence[str] | None = None,
        task: TaskLike = "custom",
    ) -> "Dataset":
        """Each argument has one entry an episode. `task` names an environment to roll out in, if there is one."""
        return cls(*arrays.episodes_from(find_task(task), observations, actions, rewards, success, terminated, quality))

    @property
    def episodes(self) -> tuple[Episode, ...]:
        return tuple(self)

    @property
    def task(self) -> str:
        return self.spec.name

    @property
    def keys(self) -> tuple[str, ...]:
        """The names of an observation's parts, in order, after those of any cameras."""
        return self.spec.keys

    @property
    def returns(self) -> Float[np.ndarray, " episode"]:
        return np.array([episode.total for episode in self])

    @property
    def has_success(self) -> bool:
        """Whether success means anything in this task. It does not in locomotion."""
        return self.spec.has_success or any(episode.judged or episode.success for episode in self)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that training reads."""
        content = hashlib.sha256(json.dumps(self.spec.describe(), sort_keys=True).encode())
        for episode in self:
            content.update(f"{len(episode)}{''.join(episode.films)}".encode())
            for name in STEP_ARRAYS:
                content.update(getattr(episode, name).tobytes())
        return content.hexdigest()[:16]

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Episode]:
        return islice(self._list, self._count)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | np.ndarray | list[int]) -> "Dataset": ...
    def __getitem__(self, index: Any) -> "Episode | Dataset":
        if isinstance(index, int | np.integer):
            return self._list[range(len(self))[index]]
        numbers = range(len(self))[index] if isinstance(index, slice) else np.arange(len(self))[index]
        return Dataset((self._list[number] for number in numbers), self.spec, self.rule)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.episodes, self.spec, self.rule)

    def __add__(self, other: "Dataset") -> "Dataset":
        apart: dict[str, Any] = {"sparse": False, "named": (), "chosen": None, "cameras": ()}
        if replace(self.spec, **apart) != replace(other.spec, **apart):
            raise DtkitError(f"Mixed tasks: {self.spec} and {other.spec}. Load and train each one apart.")
        if replace(self.spec, sparse=False) != replace(other.spec, sparse=False):
            raise DtkitError(f"Mixed observations: {self.keys} and {other.keys}. Give both the same, in one order.")
        if self.rule != other.rule:
            raise DtkitError(
                f"Mixed rewards: {self.rule or 'not relabelled'} and {other.rule or 'not relabelled'}. "
                "Relabel both with one rule, then add them."
            )
        if self.spec.sparse != other.spec.sparse:
            return self._as_sparse() + other._as_sparse()
        _check_sizes([*self[:1], *other[:1]])
        total = Dataset((), self.spec, self.rule)
        total._list = self._list if len(self._list) == len(self) else list(self)
        total._list.extend(other.episodes)
        total._count = len(total._list)
        return total

    def _as_sparse(self) -> "Dataset":
        """Data with no dense reward can join only data whose rewards are success alone."""
        if self.spec.sparse:
            return self
        if not all(np.array_equal(episode.rewards, episode.successes) for episode in self):
            raise DtkitError(
                "Mixed rewards: one dataset has the dense reward, and the other only 1 on success. "
                "Relabel both with Sparse(), then add them."
            )
        episodes = (replace(episode, dense=episode.rewards) for episode in self)
        return Dataset(episodes, replace(self.spec, sparse=True), self.rule)

    def __repr__(self) -> str:
        reward = self.rule or (Sparse() if self.spec.sparse else Dense())
        return f"Dataset({self.task}, {len(self)} episodes, {sum(map(len, self))} steps, reward {reward})"

    def labelled(self, **labels: Any) -> "Dataset":
        """The same episodes, with these of their labels changed."""
        return Dataset((replace(episode, **labels) for episode in self), self.spec, self.rule)

    def with_success(self, success: Sequence[bool] | Callable[[Episode], bool]) -> "Dataset":
        """For recordings that do not say: a flag for each episode's last step. With no rewards, it is paid 1."""
        if self.spec.engines or self.rule:
            raise DtkitError("with_success() is for data with no simulator to judge it, before it is relabelled.")
        given = [bool(success(episode)) for episode in self] if callable(success) else success
        arrays.check_lengths("with_success()", episodes=self, success=arrays.flags(given, "success", "with_success()"))
        has_rewards = any(not np.array_equal(episode.dense, episode.successes) for episode in self)
        episodes = []
        for episode, flag in zip(self, given, strict=True):
            successes = np.append(np.zeros(len(episode) - 1, bool), bool(flag))
            judged = replace(episode, successes=successes, judged=True, terminated=episode.terminated or bool(flag))
            episodes.append(judged if has_rewards else arrays.paid_on_success(judged))
        return Dataset(episodes, self.spec)

    def pictures(self, episode: int, step: int) -> dict[str, Picture]:
        """What each camera shows a policy at one step."""
        (chosen,) = filmed([self[episode]], self.spec)
        steps = [range(len(chosen))[step]] * len(chosen.films)
        return dict(zip(self.spec.cameras, read_frames(chosen.films, steps), strict=True))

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
        return Dataset(chosen, self.spec, self.rule)

    def table(self) -> "pd.DataFrame":
        """One row an episode."""
        import pandas as pd

        rows = [(each.source, each.name, each.quality, len(each), each.total, each.success) for each in self]
        return pd.DataFrame(rows, columns=["source", "name", "quality", "steps", "return", "success"])

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write a robomimic HDF5 file that `load` gives back exactly."""
        return saved.write(Path(path).expanduser(), self.episodes, self.spec, self.rule, overwrite)


def relabel(data: Dataset, rule: Rule) -> Dataset:
    """A new dataset, rewarded by `rule` in place of any earlier one. Episodes end where a rollout's would."""
    check_rule(rule)
    episodes = map(Episode.until_success, data) if data.spec.ends_at_success else data
    return Dataset((replace(each, rewards=episode_rewards(each, rule)) for each in episodes), data.spec, rule)


def select(data: Dataset, keys: Sequence[str]) -> Dataset:
    """With those observations alone."""
    source = data.spec
    spec = source.select(keys, has_states=all(each.states is not None and not each.films for each in data))
    if spec is source:
        return data

    def selected(episode: Episode) -> Episode:
        final, states = episode.final_observation, episode.states
        return replace(
            episode,
            observations=spec.arranged(source, episode.observations, None if states is None else states[:-1]),
            final_observation=None
            if final is None
            else spec.arranged(source, final[None], None if states is None else states[-1:])[0],
            films=tuple(episode.films[source.cameras.index(camera)] for camera in spec.cameras if episode.films),
        )

    return Dataset(map(selected, data), spec, data.rule)


def with_reward(data: Dataset, reward: str | Rule = "auto", bonus: float | None = None) -> Dataset:
    """The one place that chooses a reward. `auto` is the data's own rule, or else its task's default."""
    if callable(reward):
        return data if reward == data.rule else relabel(data, reward)
    check_choice("reward", reward, REWARDS)
    named: dict[str, Rule] = {"bonus": SuccessBonus(), "dense": Dense(), "sparse": Sparse()}
    rule = named.get(reward) or data.rule or data.spec.default_rule
    if bonus is not None:
        if not isinstance(rule, SuccessBonus):
            raise DtkitError(f"A bonus of {bonus} was given, but the reward {rule} has none. Set the reward to bonus.")
        rule = SuccessBonus(bonus)
    return data if rule == data.rule else relabel(data, rule)
