"""What the method may know of a task: facts measured from its data, never its name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dtkit.episodes import Episode, Rows
from dtkit.errors import DtkitError

MAX_CHOICES = 10_000
MEASURED_EPISODES = 2000  # spread over the data. More would only cost time.


@dataclass(frozen=True)
class Shape:
    observations: int
    actions: int  # the size of an action, or the number of choices
    discrete: bool
    horizon: int
    has_success: bool
    ends_at_goal: bool  # as against going on for as long as it can, like a runner
    quaternions: tuple[int, ...] = ()  # where each starts in an observation
    # Where an observation has the point that actions steer, and an object's x, y and angle in the same plane.
    planar: tuple[int, int] | None = None
    tracked: tuple[
        int | None, ...
    ] = ()  # for each part of an action that is a position, the observation that follows it
    cameras: int = 0

    @property
    def choices(self) -> int:
        return self.actions if self.discrete else 0

    def following(self, first: "Shape") -> Self:
        """For fine-tuning: the weights know the first run's clock and inputs."""
        return replace(
            self, horizon=first.horizon, quaternions=first.quaternions, planar=first.planar, tracked=first.tracked
        )


def measured_episodes(episodes: Sequence[Episode]) -> list[Episode]:
    """Enough to measure the data by, whatever its order."""
    return sorted(episodes, key=Episode.sort_key)[:: 1 + len(episodes) // MEASURED_EPISODES]


def sooner_is_better(episodes: Sequence[Episode]) -> bool:
    """Whether returns fall as episodes take longer."""
    lengths = np.array([len(episode) for episode in episodes])
    returns = np.array([episode.total for episode in episodes])
    return bool(np.ptp(lengths) > 0 and np.ptp(returns) > 0 and np.corrcoef(lengths, returns)[0, 1] < -0.3)


def tracked_columns(observations: Rows, actions: Rows) -> list[int | None]:
    """For each part of an action, the observation that stays near it, if there is one. Such a part is a position."""
    tracked: list[int | None] = []
    for column in actions.T:
        distances = np.abs(observations - column[:, None]).mean(0)
        tracked.append(int(distances.argmin()) if distances.min(initial=np.inf) < 0.3 * column.std() else None)
    return tracked


def find_quaternions(observations: Rows) -> tuple[int, ...]:
    """Four neighbouring columns that all vary, and always have a length of 1."""
    starts: list[int] = []
    for start in range(observations.shape[1] - 3):
        four = observations[:, start : start + 4]
        is_unit = np.abs(np.linalg.norm(four, axis=1) - 1).max() < 1e-3 and four.std(0).min() > 0
        if is_unit and (not starts or start >= starts[-1] + 4):
            starts.append(start)
    return tuple(starts)


def find_planar(episodes: Sequence[Episode], observations: Rows) -> tuple[int, int] | None:
    """Actions that are a point's goal, and three other columns: two that lie among those goals, and an angle."""
    if episodes[0].actions.shape[1:] != (2,):
        return None
    actions = np.concatenate([episode.actions for episode in episodes])
    x, y = tracked_columns(observations, actions)
    if x is None or y != x + 1:
        return None
    jumps = np.concatenate([np.abs(np.diff(episode.observations, axis=0)) for episode in episodes])
    wraps = (np.abs(jumps - 2 * np.pi) < 0.5).any(0) & (np.abs(np.ptp(observations, axis=0) - 2 * np.pi) < 0.2)
    for angle in np.flatnonzero(wraps).tolist():
        start = angle - 2
        if start < 0 or x - 3 < start < x + 2:
            continue
        if (np.abs(observations[:, start:angle].mean(0) - actions.mean(0)) < actions.std(0)).all():
            return x, start
    return None


def measure_shape(
    episodes: Sequence[Episode], horizon: int, has_success: bool, ends_at_success: bool, cameras: int = 0
) -> Shape:
    discrete = episodes[0].actions.ndim == 1
    actions = 1 + max(int(each.actions.max()) for each in episodes) if discrete else episodes[0].actions.shape[1]
    if actions > MAX_CHOICES:
        raise DtkitError(f"The actions have {actions} choices or parts; the limit is {MAX_CHOICES}.")
    if has_success:
        ends_at_goal = ends_at_success or not any(episode.successes[:-1].any() for episode in episodes)
    else:
        ends_at_goal = sooner_is_better(episodes)
    some = measured_episodes(episodes)
    observations = np.concatenate([episode.observations for episode in some])
    tracked = () if discrete else tuple(tracked_columns(observations, np.concatenate([each.actions for each in some])))
    return Shape(
        observations=observations.shape[1],
        actions=actions,
        discrete=discrete,
        horizon=horizon,
        has_success=has_success,
        ends_at_goal=ends_at_goal,
        quaternions=find_quaternions(observations),
        planar=find_planar(some, observations),
        tracked=tracked if any(column is not None for column in tracked) else (),
        cameras=cameras,
    )
