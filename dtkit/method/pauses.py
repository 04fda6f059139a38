"""Steps at which nothing happens. They are found by comparing each column with itself, so its meaning is not needed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from dtkit.records.episodes import STEP_ARRAYS, Episode, Mark, Rows
from dtkit.records.films import picture_motion
from dtkit.records.rewards import Paying, Rule

STILL = 0.25  # of the usual motion in a step
QUIET = 0.02  # of an action's deviation
WORTH_DROPPING = 0.15  # of the steps. Smooth demonstrations have a few in a hundred.

Motion = Float[np.ndarray, " step"]  # from each step to the next
Flags = Bool[np.ndarray, " step"]
Rest = tuple[float | None, ...]  # the value of each column of an action in a pause, or None where the last is held


class Pauses(NamedTuple):
    """Of episodes laid end to end."""

    is_idle: Flags
    ends_a_wait: Flags  # the scene begins to move with no command, so the pause before it was needed
    rest: Rest


@dataclass(frozen=True, eq=False, repr=False)
class Shortened(Episode):
    ends_a_wait: Flags = field(kw_only=True)
    frames: Int[np.ndarray, " step"] = field(kw_only=True)  # in its films, which are still whole


def _motion(observations: Rows, is_last: Flags) -> Motion:
    changes = (np.roll(observations, -1, 0) - observations) * ~is_last[:, None]
    spread = observations.std(0)
    is_steady = changes.std(0) < spread  # a constant or mere noise says nothing of motion
    return np.linalg.norm(changes[:, is_steady] / spread[is_steady], axis=1)


def _is_slight(motion: Motion) -> Flags:
    ordered = np.sort(motion)
    usual = ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)]  # half of all motion is in larger steps
    return motion < STILL * usual


def _scene_is_still(episodes: Sequence[Episode], is_last: Flags) -> Flags:
    """A pause may be a wait for something that only a camera shows. Where dtkit renders it, the states show it too."""
    if not all(episode.films for episode in episodes):
        states = [episode.states[: len(episode), 1:] for episode in episodes if episode.states is not None]
        return _is_slight(_motion(np.concatenate(states), is_last)) if len(states) == len(episodes) else is_last
    by_camera = zip(*(episode.films for episode in episodes), strict=True)
    lengths = [len(episode) for episode in episodes]
    motions = [np.concatenate(list(map(picture_motion, films, lengths))) for films in by_camera]
    return np.logical_and.reduce([_is_slight(motion) | (motion == 0) for motion in motions])


def find_pauses(episodes: Sequence[Episode], has_cameras: bool = False) -> Pauses:
    """An idle step changes neither the observation nor the command."""
    observations = np.concatenate([episode.observations for episode in episodes], dtype=float)
    actions = np.concatenate([episode.actions for episode in episodes], dtype=float)
    is_first = np.concatenate([np.arange(len(episode)) == 0 for episode in episodes])
    is_last = np.roll(is_first, -1)
    is_still = _is_slight(_motion(observations, is_last)) & ~is_last
    if has_cameras:
        is_still &= _scene_is_still(episodes, is_last)

    usual = np.median(actions, axis=0)
    from_usual = np.abs(actions - usual)
    from_previous = np.abs(actions - np.roll(actions, 1, 0)) * ~is_first[:, None]
    rests = from_usual[is_still].sum(0) <= from_previous[is_still].sum(0)
    is_quiet = (np.where(rests, from_usual, from_previous) <= QUIET * actions.std(0)).all(1)

    is_paused = is_still & is_quiet
    ends_a_wait = is_quiet & ~is_still & np.roll(is_paused, 1) & ~is_last
    active = np.flatnonzero(~is_paused)
    next_active = active[np.searchsorted(active, np.arange(len(actions)))]
    rest = tuple(float(value) if does else None for value, does in zip(usual, rests, strict=True))
    return Pauses(is_paused & ~ends_a_wait[next_active], ends_a_wait, rest)


def rest_of(episodes: Sequence[Episode], has_cameras: bool = False) -> Rest:
    """Empty unless they pause often. Pictures are slow to read, so the numbers are asked first."""
    if has_cameras and not rest_of(episodes):
        return ()
    pauses = find_pauses(episodes, has_cameras)
    return pauses.rest if pauses.is_idle.mean() >= WORTH_DROPPING else ()


def without_pauses(episodes: Sequence[Episode], rule: Rule, has_cameras: bool = False) -> list[Episode]:
    """With the rewards that they would then have earned."""
    pauses, paying = find_pauses(episodes, has_cameras), Paying(rule)
    starts = np.cumsum([len(episode) for episode in episodes])[:-1]
    each = zip(episodes, np.split(pauses.is_idle, starts), np.split(pauses.ends_a_wait, starts), strict=True)
    shortened: list[Episode] = []
    for episode, is_idle, ends_a_wait in each:
        rows = np.flatnonzero(~is_idle)
        kept: dict[str, Any] = (
            vars(episode) | {name: getattr(episode, name)[rows] for name in STEP_ARRAYS} | {"states": None}
        )
        kept["marks"] = tuple(Mark(label, *rows.searchsorted(steps).tolist()) for label, *steps in episode.marks)
        unpaid = Shortened(**kept, ends_a_wait=ends_a_wait[rows], frames=rows)
        shortened.append(replace(unpaid, rewards=paying.rewards(unpaid)))
    return shortened
