"""Checking raw arrays, from any source, and making episodes of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from jaxtyping import Bool, Shaped
from numpy.typing import ArrayLike

from dtkit.records.columns import FLAT, Layout
from dtkit.records.episodes import Episode, Rows
from dtkit.records.films import keep_film
from dtkit.records.pictures import PIXELS, is_picture
from dtkit.support.errors import DtkitError
from dtkit.tasks.spec import Spec
from dtkit.tasks.task import Recorded, Task

LARGEST = 1e30  # well inside float32, which the model computes in


def numbers(values: Any, name: str, where: str) -> np.ndarray:
    """A finite array with at least one step."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DtkitError(f"{where}: the rows of {name} differ in length. Give every step the same size.") from error
    if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
        raise DtkitError(
            f"{where}: {name} must hold numbers, one row a step, and at least one step. Repair or drop it."
        )
    if len(bad := np.argwhere(~(np.abs(array, dtype=float) < LARGEST))):
        raise DtkitError(f"{where}: {name} holds NaN or infinity at step {bad[0][0]}. Repair or drop the episode.")
    return array


def check_lengths(where: str, /, **arrays: Any) -> None:
    lengths = {name: len(array) for name, array in arrays.items() if array is not None}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} {length}" for name, length in lengths.items())
        raise DtkitError(f"{where}: the arrays are of unequal length ({listed}). Repair or drop it.")


def rows(values: Any, name: str, where: str) -> Rows:
    array = numbers(values, name, where)
    return array.reshape(len(array), -1).astype(np.float32)


def column(values: Any, name: str, where: str) -> Shaped[np.ndarray, " step"]:
    """One number a step, whether stored flat or as a column."""
    array = numbers(values, name, where)
    if array.size != len(array):
        raise DtkitError(f"{where}: {name} has shape {array.shape}. Give one number a step.")
    return array.ravel()


def flags(values: Any, name: str, where: str) -> Bool[np.ndarray, " step"]:
    array = column(values, name, where)
    if len(others := array[(array != 0) & (array != 1)]):
        raise DtkitError(f"{where}: {name} holds {others[0]}. Give True and False, or 1 and 0.")
    return array.astype(bool)


def layout_of(parts: Mapping[str, Any], where: str) -> Layout:
    """The names and sizes in one episode's dict of observations."""
    if not parts or not all(isinstance(key, str) and key.strip(".") and "/" not in key for key in parts):
        raise DtkitError(f"{where}: name each part of the observation with text that has no slash, not {list(parts)}.")
    return tuple((key, rows(part, key, where).shape[1]) for key, part in parts.items())


def holds_pictures(part: Any) -> bool:
    """Only a first row is looked at, so that pictures may stay on disk."""
    return hasattr(part, "__len__") and len(part) > 0 and is_picture(np.shape(part[0]))


def without_simulator(task: Task, layout: Layout, cameras: Sequence[str] = ()) -> Spec:
    """For data whose own keys are all that is known of its task."""
    is_flat = [key for key, _ in layout] == [FLAT] and not cameras
    recorded = Recorded(task.name, options=task.options, named=() if is_flat else layout)
    return Spec(recorded, cameras=tuple(cameras), chosen=() if cameras and not layout else None)


def keyed_like(task: Task, parts: Mapping[str, Any], where: str) -> Spec:
    """With no simulator, and the keys of one episode's dict of observations."""
    cameras = [key for key, part in parts.items() if holds_pictures(part)]
    numeric = {key: part for key, part in parts.items() if key not in cameras}
    return without_simulator(task, layout_of(numeric, where) if numeric or not cameras else (), cameras)


def flatten(parts: Mapping[str, Any], spec: Spec, steps: int, where: str) -> Rows:
    """A dict of observations, matched to the task's by name. Cameras alone leave `steps` empty rows."""
    spec.check_keys(parts, where)
    arrays = {key: rows(parts[key], key, where) for key in spec.slices}
    check_lengths(where, **arrays)
    for key, size in spec.layout:
        if arrays[key].shape[1] != size:
            raise DtkitError(f"{where}: {key} has {arrays[key].shape[1]} numbers a step, where {size} are expected.")
    return np.hstack(list(arrays.values()) or [np.zeros((steps, 0), np.float32)])


def takes_amounts(spec: Spec) -> bool | None:
    """Whether its simulator takes amounts as actions, and not choices. None without one."""
    if not spec.task.engines:
        return None
    with spec.make_env() as env:
        return isinstance(env.action_space, Box)


def _actions(values: Any, where: str, continuous: bool | None) -> np.ndarray:
    """One whole number a step is a choice, flat or as a column, unless the task is known to take amounts."""
    actions = numbers(values, "actions", where)
    if continuous or actions.dtype.kind == "f" or actions.size != len(actions):
        return rows(actions, "actions", where)
    if continuous is None and actions.min() < 0:
        raise DtkitError(f"{where}: whole-number actions are choices, counted from 0. Give floats for amounts.")
    return actions.ravel().astype(np.int64)


def make_episode(
    where: str,
    observations: Any,
    actions: Any,
    rewards: Any,
    success: Any = None,
    *,
    continuous: bool | None = None,
    **fields: Any,
) -> Episode:
    """`observations` may have a last row after the last action. `success` may be one flag, for the last step."""
    if not (fields.get("films") and np.size(observations) == 0):  # cameras may be all that there is
        observations = rows(observations, "observations", where)
    actions = _actions(actions, where, continuous)
    dense = column(rewards, "rewards", where).astype(float)
    if len(observations) == len(actions) + 1:
        fields["final_observation"] = observations[-1]
        observations = observations[:-1]
    fields["judged"] = success is not None
    if success is None:
        success = False
    if np.ndim(success) == 0:
        success = [False] * (len(actions) - 1) + [success]
    successes = flags(success, "success", where)
    check_lengths(where, observations=observations, actions=actions, rewards=dense, success=successes)
    return Episode(observations, actions, dense, dense, successes, **fields)


def paid_on_success(episode: Episode) -> Episode:
    """For an episode that came with no rewards."""
    return replace(episode, dense=1.0 * episode.successes, rewards=1.0 * episode.successes)


def judged(episode: Episode, moment: int | None, has_rewards: bool) -> Episode:
    """As a success at that step, or as a failure. With no rewards, a success is paid 1."""
    successes = np.arange(len(episode)) == moment
    result = replace(episode, successes=successes, judged=True, terminated=episode.terminated or bool(successes[-1]))
    return result if has_rewards else paid_on_success(result)


def check_sizes(episode: Episode, spec: Spec, where: str) -> None:
    with spec.make_env() as env:
        wanted = env.observation_space.shape, env.action_space.shape
    found = episode.observations.shape[1:], episode.actions.shape[1:]
    if found != wanted:
        raise DtkitError(
            f"{where}: observations and actions have shapes {found}, but {spec} has {wanted}. "
            "Name the right task, or pass task='custom' to train with no simulator."
        )


def adopt(episodes: Sequence[Episode], spec: Spec, where: str) -> tuple[list[Episode], Spec]:
    """Episodes that were recorded elsewhere, and the spec that pays rollouts in the reward that they carry."""
    task = spec.task
    if not task.engines:
        return list(episodes), spec
    check_sizes(episodes[0], spec, where)
    episodes = [task.conform(episode, f"{where}, {episode.name}") for episode in episodes]
    can_succeed = task.scoring.ends_at_success or any(episode.success for episode in episodes)
    if can_succeed and all(np.array_equal(episode.dense, episode.successes) for episode in episodes):
        return episodes, replace(spec, sparse=True)
    for episode in episodes:
        if not task.could_pay(episode):
            raise DtkitError(
                f"{where}, {episode.name}: its rewards are neither the dense reward of {spec} nor 1 on success, "
                "so rollouts could not be paid in them. Give one of those and relabel with a rule of your own, "
                "or pass task='custom' to train with no simulator."
            )
    return episodes, spec


def episodes_from(
    spec: Spec,
    observations: Sequence[ArrayLike | Mapping[str, ArrayLike]],
    actions: Sequence[ArrayLike],
    rewards: Sequence[ArrayLike] | None,
    success: Sequence[ArrayLike] | None,
    terminated: Sequence[bool] | None,
    quality: Sequence[str] | None,
    size: int,
) -> tuple[list[Episode], Spec]:
    """The episodes, and the task with the observations' names and the reward that they carry."""
    by_step = actions if rewards is None else rewards
    if isinstance(observations, Mapping) or len(actions) == 0 or np.isscalar(by_step[0]):
        raise DtkitError("Give a list of episodes, with an entry for each: [observations] for a single episode.")
    given = {"success": success, "terminated": terminated, "quality": quality}
    for name, values in given.items():
        if np.isscalar(values):
            raise DtkitError(f"{name} takes a list, with an entry for each episode, not {values!r}.")
    check_lengths("The lists of episodes", observations=observations, actions=actions, rewards=rewards, **given)
    if not isinstance(observations[0], Mapping) and holds_pictures(observations[0]):
        observations = [{PIXELS: pictures} for pictures in observations]  # type: ignore[dict-item]
    if isinstance(observations[0], Mapping) and not spec.task.engines:
        spec = keyed_like(spec.task, observations[0], "Episode 0")
    if rewards is None and spec.task.engines and success is None:
        raise DtkitError(f"Give the rewards of {spec}, or success flags, so that rollouts can be paid alike.")
    continuous = takes_amounts(spec)

    episodes = []
    for index, seen in enumerate(observations):
        where = f"Episode {index}"
        steps = len(numbers(actions[index], "actions", where))
        parts: Mapping[str, Any] = seen if isinstance(seen, Mapping) else {}
        if spec.cameras:
            spec.check_keys(parts, where)
        episode = make_episode(
            where,
            flatten(parts, spec, steps, where) if parts else seen,
            actions[index],
            np.zeros(steps) if rewards is None else rewards[index],
            None if success is None else success[index],
            continuous=continuous,
            quality="unlabelled" if quality is None else str(quality[index]),
            name=f"demo_{index}",
            films=tuple(
                keep_film(parts[key], steps, size, f"{where}: {key}", is_only_copy=True) for key in spec.cameras
            ),
        )
        episodes.append(episode if rewards is not None else paid_on_success(episode))
    episodes, spec = adopt(episodes, spec, "The arrays")

    if terminated is None:
        ends = [spec.task.scoring.ends_at_success and episode.successes[-1] for episode in episodes]
    else:
        ends = list(flags(terminated, "terminated", "The lists of episodes"))
    return [replace(episode, terminated=bool(end)) for episode, end in zip(episodes, ends, strict=True)], spec
