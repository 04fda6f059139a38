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

from dtkit.data import arrays, labels, progress, saved
from dtkit.data.filming import filmed
from dtkit.records.columns import ACTION, FLAT, Columns
from dtkit.records.episodes import STEP_ARRAYS, Episode
from dtkit.records.films import film_digest, film_shape, read_frames
from dtkit.records.pictures import SIZE, Picture, check_picture_size, shape_for
from dtkit.records.rewards import Dense, Paying, Progress, Rule, Sparse, SuccessBonus, describe_rule
from dtkit.support.errors import DtkitError, check_choice
from dtkit.support.files import PathLike
from dtkit.tasks.finding import TaskLike, find_spec
from dtkit.tasks.spec import Spec, TaskName

if TYPE_CHECKING:
    import pandas as pd

JOINT_TARGETS = "joint targets"
REWARDS = ("auto", "bonus", "dense", "sparse", "progress")  # as notebooks and studies name them


def _check_sizes(episodes: Iterable[Episode]) -> None:
    shapes = {(episode.observations.shape[1:], episode.actions.shape[1:]) for episode in episodes}
    if len(shapes) > 1:
        raise DtkitError(f"Episodes differ in their observation and action sizes: {shapes}. Keep them apart.")


class Dataset(Sequence[Episode]):
    """`spec` is the task in full. `rule` is None until relabelling: whole episodes, with the task's own reward."""

    def __init__(self, episodes: Iterable[Episode], spec: Spec, rule: Rule | None = None) -> None:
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
        columns: Mapping[str, Any] | None = None,
        picture_size: int = SIZE,
    ) -> "Dataset":
        """Each argument has one entry an episode. `task` names an environment to roll out in, if there is one."""
        check_picture_size(picture_size)
        given = observations, actions, rewards, success, terminated, quality
        data = cls(*arrays.episodes_from(find_spec(task), *given, picture_size))
        return declare(with_look(data, picture_size), columns)

    @property
    def task(self) -> str:
        return TaskName.of(self.spec)

    @property
    def keys(self) -> tuple[str, ...]:
        """The names of an observation's parts, in order, after those of any cameras."""
        return self.spec.keys

    @property
    def cameras(self) -> tuple[str, ...]:
        return self.spec.cameras

    @property
    def sizes(self) -> dict[str, int]:
        """Of each key that is not a camera, and of an action."""
        row = self[0].observations[0]
        return {key: len(row[at]) for key, at in self.spec.slices.items()} | {ACTION: self[0].actions[0].size}

    @property
    def column_names(self) -> dict[str, list[str]]:
        return {key: self.spec.columns.names(key, size) for key, size in self.sizes.items()}

    @property
    def returns(self) -> Float[np.ndarray, " episode"]:
        return np.array([episode.total for episode in self])

    @property
    def has_success(self) -> bool:
        """Whether success means anything in this task. It does not in locomotion."""
        has_goal = bool(self.spec.task.engines) and self.spec.task.scoring.ends_at_success
        return has_goal or any(episode.judged or episode.success for episode in self)

    @property
    def has_simulator(self) -> bool:
        return bool(self.spec.task.engines)

    @property
    def has_rewards(self) -> bool:
        """Whether anything but success was recorded. A simulator always pays something."""
        is_recorded = not isinstance(self.rule, Progress) and any(episode.has_rewards for episode in self)
        return is_recorded or self.has_simulator

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what was recorded, and of its rewards."""
        content = hashlib.sha256(json.dumps(replace(self.spec, declared=Columns()).describe(), sort_keys=True).encode())
        has_tasks = len({episode.task for episode in self}) > 1
        is_learned = isinstance(self.rule, Progress)  # such rewards round differently on another processor
        content.update(b"progress" * is_learned)
        for episode in _as_recorded(self):
            films = "".join(film_digest(film) for film in episode.films)
            content.update(f"{len(episode)}{films}{episode.task * has_tasks}".encode())
            content.update(episode.marked("bad").tobytes() if episode.marked("bad").any() else b"")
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
        return Dataset, (list(self), self.spec, self.rule)

    def __add__(self, other: "Dataset") -> "Dataset":
        mine, theirs = (data.spec.describe() for data in (self, other))
        for name in ("name", "engine", "env", "options"):
            if mine[name] != theirs[name]:
                told = f" ({mine[name]} against {theirs[name]})" * (name == "options")
                raise DtkitError(f"Mixed tasks: {self.spec} and {other.spec}{told}. Load and train each one apart.")
        if (self.spec.layout, self.spec.cameras) != (other.spec.layout, other.spec.cameras):
            raise DtkitError(f"Mixed observations: {self.keys} and {other.keys}. Give both the same, in one order.")
        if self.spec.look.style != other.spec.look.style:
            raise DtkitError(f"Mixed looks: {self.spec.look.style} and {other.spec.look.style}. Give both one look=.")
        if self.rule != other.rule:
            raise DtkitError(
                f"Mixed rewards: {self.rule or 'not relabelled'} and {other.rule or 'not relabelled'}. "
                "Relabel both with one rule, then add them."
            )
        if self.spec.sparse != other.spec.sparse:
            return self._as_sparse() + other._as_sparse()
        _check_sizes([*self[:1], *other[:1]])
        other = _in_the_order_of(self, other)
        total = Dataset((), replace(self.spec, declared=other.spec.declared | self.spec.declared), self.rule)
        total._list = self._list if len(self._list) == len(self) else list(self)
        total._list.extend(list(other))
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

    def labelled(self, **changes: Any) -> "Dataset":
        """The same episodes, with these of their fields changed."""
        return Dataset((replace(episode, **changes) for episode in self), self.spec, self.rule)

    def with_labels(self, path: PathLike) -> "Dataset":
        """With the outcomes, bad stretches and take-overs in a CSV file. An episode with no row stays as it is."""
        episodes = labels.labelled(_as_recorded(self), Path(path).expanduser(), self.has_simulator)
        return relabel(Dataset(episodes, self.spec), self.rule) if self.rule else Dataset(episodes, self.spec)

    def with_success(self, success: Sequence[bool] | Callable[[Episode], bool]) -> "Dataset":
        """For recordings that do not say: a flag for each episode's last step. With no rewards, it is paid 1."""
        if self.spec.task.engines or self.rule:
            raise DtkitError("with_success() is for data with no simulator to judge it, before it is relabelled.")
        given = [bool(success(episode)) for episode in self] if callable(success) else success
        arrays.check_lengths("with_success()", episodes=self, success=arrays.flags(given, "success", "with_success()"))
        has_rewards = self.has_rewards
        episodes = [
            arrays.judged(episode, len(episode) - 1 if flag else None, has_rewards)
            for episode, flag in zip(self, given, strict=True)
        ]
        return Dataset(episodes, self.spec)

    def pictures(self, episode: int, step: int) -> dict[str, Picture]:
        """What each camera shows a policy at one step."""
        (chosen,) = filmed([self[episode]], self.spec)
        steps = [range(len(chosen))[step]] * len(chosen.films)
        return dict(zip(self.spec.cameras, read_frames(chosen.films, steps, self.spec.look.shape), strict=True))

    def filter(
        self,
        keep: Callable[[Episode], bool] | None = None,
        *,
        quality: str | Iterable[str] | None = None,
        mask: str | None = None,
        success: bool | None = None,
        task: str | None = None,
    ) -> "Dataset":
        """The episodes that meet every condition given."""
        qualities = [quality] if isinstance(quality, str) else list(quality or ())
        for name in qualities:
            check_choice("quality", name, sorted({episode.quality for episode in self}))
        if mask is not None:
            check_choice("mask", mask, sorted({name for episode in self for name in episode.masks}) or ["(none)"])
        if task is not None:
            check_choice("task", task, sorted({episode.task for episode in self}))
        chosen = [
            episode
            for episode in self
            if (keep is None or keep(episode))
            and (quality is None or episode.quality in qualities)
            and (mask is None or mask in episode.masks)
            and (success is None or (episode.is_labelled and episode.success == success))
            and task in (None, episode.task)
        ]
        return Dataset(chosen, self.spec, self.rule)

    def table(self) -> "pd.DataFrame":
        """One row an episode."""
        import pandas as pd

        rows = [(each.source, each.name, each.quality, len(each), each.total, each.success) for each in self]
        table = pd.DataFrame(rows, columns=["source", "name", "quality", "steps", "return", "success"])
        if self.has_success and not all(labelled := [episode.is_labelled for episode in self]):
            table["success"] = table.success.astype("boolean").where(labelled)
        tasks = [episode.task for episode in self]
        return table.assign(task=tasks) if any(tasks) else table

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write a robomimic HDF5 file that `load` gives back exactly."""
        return saved.write(Path(path).expanduser(), self, self.spec, self.rule, overwrite)


def _in_the_order_of(first: Dataset, second: Dataset) -> Dataset:
    """Where both name a key's columns, they are matched by name."""
    mine, theirs = first.spec.declared, second.spec.declared
    if mine == theirs or not (len(first) and len(second)):
        return second
    orders = {}
    for key, size in first.sizes.items():
        is_shared = mine.of_key(key) and theirs.of_key(key)
        if is_shared and sorted(mine.of_key(key)) != sorted(theirs.of_key(key)):
            listed = (", ".join(f"{part.name} ({part.kind})" for part in each.of_key(key)) for each in (mine, theirs))
            raise DtkitError("Mixed columns: {} against {}. Declare both alike with columns=.".format(*listed))
        names = theirs.names(key, size)
        orders[key] = np.array([*map(names.index, mine.names(key, size))]) if is_shared else np.arange(size)
    seen = [(at.start or 0) + column for key, at in first.spec.slices.items() for column in orders[key]]

    def reordered(episode: Episode) -> Episode:
        final, actions = episode.final_observation, episode.actions
        return replace(
            episode,
            observations=episode.observations[:, seen],
            final_observation=None if final is None else final[seen],
            actions=actions[:, orders[ACTION]] if actions.ndim > 1 else actions,
        )

    return Dataset(map(reordered, second), second.spec, second.rule)


def _joint_targets(data: Dataset) -> dict[str, Any]:
    """Each column of the action is a target for the reading of its name. Efforts may share those names."""
    names, commands = data.column_names, data.column_names[ACTION]
    keys = [key for key in data.spec.slices if set(commands) <= set(names[key])]
    keys = [key for key in keys if key == "observation.state"] or keys
    if len(keys) != 1:
        raise DtkitError(
            f"columns={JOINT_TARGETS!r} needs one key with each command's name, and {len(keys)} have them."
        )
    seen = {name: "position" if name in commands else 1 for name in names[keys[0]]}
    action = {name: ("target", 1, name) for name in commands}
    return {"observation": seen if keys == [FLAT] else {keys[0]: seen}, "action": action}


def declare(data: Dataset, columns: Mapping[str, Any] | str | None) -> Dataset:
    """With that meaning, for each key that `columns` names."""
    if columns is None:
        return data
    columns = _joint_targets(data) if columns == JOINT_TARGETS else columns
    spec = replace(data.spec, declared=data.spec.declared | Columns.declare(columns, data.sizes))
    spec.columns.check()
    return Dataset(data, spec, data.rule)


def check_labelled(data: Dataset, need: str) -> None:
    """An episode with no label would be taken for a failure."""
    if data.has_success and (missing := sum(not episode.is_labelled for episode in data)):
        raise DtkitError(
            f"{need} must know which episodes succeeded, and {missing} of the {len(data)} have no label. Label them "
            "with with_labels() or with_success(), or keep the others with filter(lambda episode: episode.is_labelled)."
        )


def _as_recorded(data: Dataset) -> list[Episode]:
    """`Progress` stands in for the dense reward, and no other rule must see that."""
    return list(map(arrays.paid_on_success, data) if isinstance(data.rule, Progress) else data)


def relabel(data: Dataset, rule: Rule) -> Dataset:
    """A new dataset, rewarded by `rule` in place of any earlier one. Episodes end where a rollout's would."""
    paying = Paying(rule)
    if isinstance(rule, Sparse | SuccessBonus):
        check_labelled(data, str(rule))
    is_cut = data.spec.task.scoring.ends_at_success
    episodes = [each.until_success() if is_cut or each.marked("success").any() else each for each in _as_recorded(data)]
    if isinstance(rule, Progress):
        if data.has_rewards:
            raise DtkitError("Progress() is for data with no rewards and no simulator. Use SuccessBonus() or Dense().")
        curves = progress.rewards(episodes)
        episodes = [replace(episode, dense=curve) for episode, curve in zip(episodes, curves, strict=True)]
    paid = [replace(episode, rewards=paying.rewards(episode)) for episode in episodes]
    if describe_rule(rule)["kind"] == "function":
        for episode in paid[:: 1 + len(paid) // 8]:
            paying.check_keeps_no_state(episode)
    return Dataset(paid, data.spec, rule)


def select(data: Dataset, keys: Sequence[str]) -> Dataset:
    """With those observations alone."""
    source = data.spec
    spec = source.select(keys, has_states=all(each.states is not None and not each.films for each in data))
    if spec is source:
        return data

    def selected(episode: Episode) -> Episode:
        final, states = episode.final_observation, episode.states
        observations = spec.arranged(source, episode.observations, None if states is None else states[:-1])
        if final is not None:
            (final,) = spec.arranged(source, final[None], None if states is None else states[-1:])
        films = tuple(episode.films[source.cameras.index(camera)] for camera in spec.cameras if episode.films)
        return replace(episode, observations=observations, final_observation=final, films=films)

    return Dataset(map(selected, data), spec, data.rule)


def with_look(data: Dataset, size: int | None = None, style: str | None = None) -> Dataset:
    """Seen in the proportions of its first film, with a shorter side of `size`, and rendered in that style."""
    spec = data.spec.in_look(style)
    if not (spec.cameras and data):
        return data
    shape = shape_for(film_shape(data[0].films[0]) if data[0].films else spec.look.shape, size or min(spec.look.shape))
    return Dataset(data, replace(spec, look=spec.look._replace(shape=shape)), data.rule)


def with_reward(data: Dataset, reward: str | Rule = "auto", bonus: float | None = None) -> Dataset:
    """The one place that chooses a reward. `auto` is the data's own rule, or else its task's default."""
    if callable(reward):
        return data if reward == data.rule else relabel(data, reward)
    check_choice("reward", reward, REWARDS)
    named: dict[str, Rule] = {"bonus": SuccessBonus(), "dense": Dense(), "sparse": Sparse(), "progress": Progress()}
    rule = named.get(reward) or data.rule or data.spec.default_rule
    if bonus is not None:
        if not isinstance(rule, SuccessBonus):
            raise DtkitError(f"A bonus of {bonus} was given, but the reward {rule} has none. Set the reward to bonus.")
        rule = SuccessBonus(bonus)
    return data if rule == data.rule else relabel(data, rule)
