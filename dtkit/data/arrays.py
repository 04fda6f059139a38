"""Checking raw arrays, from any source, and making episodes of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dtkit.episodes import Episode
from dtkit.errors import DtkitError
from dtkit.sim.envs import make_env
from dtkit.sim.tasks import Task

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


def check_lengths(where: str, **arrays: Any) -> None:
    lengths = {name: len(array) for name, array in arrays.items() if array is not None}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} {length}" for name, length in lengths.items())
        raise DtkitError(f"{where}: the arrays are of unequal length ({listed}). Repair or drop it.")


def column(values: Any, name: str, where: str) -> np.ndarray:
    """One number a step, whether stored flat or as a column."""
    array = numbers(values, name, where)
    if array.size != len(array):
        raise DtkitError(f"{where}: {name} has shape {array.shape}. Give one number a step.")
    return array.ravel()


def make_episode(
    where: str, observations: Any, actions: Any, rewards: Any, successes: Any = False, **fields: Any
) -> Episode:
    """`observations` may have a last row after the last action. `successes` may be one flag, for the last step."""
    seen, done = numbers(observations, "observations", where), numbers(actions, "actions", where)
    seen = seen.reshape(len(seen), -1).astype(np.float32)
    if len(seen) == len(done) + 1:
        seen, fields["final_observation"] = seen[:-1], seen[-1]
    dense = column(rewards, "rewards", where).astype(float)
    if np.ndim(successes) == 0:
        successes = [False] * (len(done) - 1) + [successes]
    flags = column(successes, "success", where).astype(bool)
    check_lengths(where, observations=seen, actions=done, rewards=dense, success=flags)
    discrete = done.dtype.kind != "f" and done.ndim == 1
    if discrete and done.min() < 0:
        raise DtkitError(f"{where}: whole-number actions are choices, counted from 0. Give floats for amounts.")
    done = done.astype(np.int64) if discrete else done.reshape(len(done), -1).astype(np.float32)
    return Episode(seen, done, dense, dense, flags, **fields)


def check_fit(episode: Episode, task: Task, where: str) -> None:
    if task.engine != "none":
        with make_env(task) as env:
            wanted = env.observation_space.shape, env.action_space.shape
        if (found := (episode.observations.shape[1:], episode.actions.shape[1:])) != wanted:
            raise DtkitError(
                f"{where}: observations and actions have shapes {found}, but {task} has {wanted}. "
                "Name the right task, or pass task='custom' to train with no simulator."
            )


def episodes_from(
    observations: Sequence[ArrayLike],
    actions: Sequence[ArrayLike],
    rewards: Sequence[ArrayLike],
    success: Sequence[ArrayLike] | None,
    quality: Sequence[str] | None,
) -> tuple[Episode, ...]:
    lists = {"observations": observations, "actions": actions, "rewards": rewards}
    check_lengths("The lists of episodes", **lists, success=success, quality=quality)
    if len(rewards) == 0 or np.isscalar(rewards[0]):
        raise DtkitError("Give a list of episodes, with an array for each: [observations] for a single episode.")
    return tuple(
        make_episode(
            f"Episode {index}",
            observations[index],
            actions[index],
            rewards[index],
            False if success is None else success[index],
            quality="unlabelled" if quality is None else str(quality[index]),
            name=f"demo_{index}",
        )
        for index in range(len(rewards))
    )
