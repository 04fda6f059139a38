"""Hopper and Walker2d. They have no goal: an episode earns by running, until it falls or time is up.

Version 4 keeps the bodies that D4RL and the poster used. Version 5 changes a foot's friction.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dtkit.episodes import Episode, Rows
from dtkit.tasks.gym import Gym
from dtkit.tasks.task import Engine


@dataclass(frozen=True)
class Walker(Gym):
    early_end = "Fell"
    references: ClassVar[tuple[float, float]]  # the random and expert returns that D4RL scores as 0 and 100
    poster_return: ClassVar[float]
    telling_size: ClassVar[int | None] = None  # an observation's size, if no other D4RL task shares it

    @property
    def engines(self) -> tuple[Engine, ...]:
        return (Engine("gymnasium", processes=True),)

    def normalised_score(self, mean_return: float) -> float:
        random, expert = self.references
        return 100 * (mean_return - random) / (expert - random)

    def speeds(self, episode: Episode) -> Rows:
        """An observation is the joints' positions without the distance travelled, then their speeds."""
        return episode.observations[:, episode.observations.shape[1] // 2]

    def could_pay(self, episode: Episode) -> bool:
        """A step pays 1 for not falling, plus its forward speed, less a little for effort."""
        if self.options or len(episode) < 2:
            return True
        speeds = self.speeds(episode)
        expected = 1 + (speeds[:-1] + speeds[1:]) / 2
        return bool(np.median(np.abs(episode.dense[:-1] - expected)) < 0.2)

    def states_of(self, episode: Episode) -> Rows:
        if episode.states is not None or self.options:
            return super().states_of(episode)
        distance = self.speeds(episode).cumsum() * self.step_seconds
        return np.column_stack([np.zeros(len(episode)), distance, episode.observations])


@dataclass(frozen=True)
class Hopper(Walker):
    name: str = "hopper"
    env: str = "Hopper-v4"
    activity = "hop forward on one leg"
    references = (-20.272305, 3234.3)
    poster_return = 1672.53
    telling_size = 11


@dataclass(frozen=True)
class Walker2d(Walker):
    name: str = "walker2d"
    env: str = "Walker2d-v4"
    activity = "walk forward on two legs"
    references = (1.629008, 4592.3)
    poster_return = 3211.27
