"""Hopper, Walker2d and HalfCheetah. They have no goal: an episode earns by running, until it falls or time is up.

Version 4 keeps the bodies that D4RL and the poster used. Version 5 changes a foot's friction.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium
import numpy as np

from dtkit.records.episodes import Episode, Rows
from dtkit.sim.env import RENDER_SIZE
from dtkit.tasks.gym import Gym, GymEnv
from dtkit.tasks.task import Engine, Video


class WalkerEnv(GymEnv):
    """It draws as clips do, whatever `render_mode` Gymnasium's own was made with."""

    render_mode = "rgb_array"

    def __init__(self, task: "Walker", env: gymnasium.Env) -> None:
        super().__init__(env, has_cameras=False)
        self.task = task

    def render(self) -> Any:
        state = np.concatenate([[0], self.core.data.qpos])
        return self.task.render(state[None], (), RENDER_SIZE)[0]


@dataclass(frozen=True)
class Walker(Gym):
    references: ClassVar[tuple[float, float]]  # the random and expert returns that D4RL scores as 0 and 100
    poster_return: ClassVar[float | None] = None
    upright_reward: ClassVar[float] = 1  # for each step without a fall
    effort_cost: ClassVar[float] = 1e-3
    speed_error: ClassVar[float] = 0.2  # between a step's mean speed and those at its ends
    telling_size: ClassVar[int | None] = None  # an observation's size, if no other D4RL task shares it

    @property
    def video(self) -> Video:
        return super().video._replace(states_of=self.states_of)

    def build(self, engine: Engine, horizon: int, render_mode: str | None = None) -> GymEnv:
        return WalkerEnv(self, super().build(engine, horizon).env)

    def stages(self, episode: Episode) -> dict[str, bool]:
        return {"Fell": not episode.terminated, "Out of time": False}

    def speeds(self, episode: Episode) -> Rows:
        """An observation is the joints' positions without the distance travelled, then their speeds."""
        return episode.observations[:, episode.observations.shape[1] // 2]

    def could_pay(self, episode: Episode) -> bool:
        """A step pays for not falling and for its forward speed, less a little for effort."""
        if self.options or len(episode) < 2:
            return True
        speeds = self.speeds(episode)
        effort = self.effort_cost * np.square(episode.actions[:-1]).sum(1)
        expected = self.upright_reward + (speeds[:-1] + speeds[1:]) / 2 - effort
        return bool(np.median(np.abs(episode.dense[:-1] - expected)) < self.speed_error)

    def states_of(self, episode: Episode) -> Rows | None:
        """Observations give them, where a file has none."""
        if episode.states is not None or self.options:
            return episode.states
        distance = self.speeds(episode).cumsum() * self.video.step_seconds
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


@dataclass(frozen=True)
class HalfCheetah(Walker):
    name: str = "halfcheetah"
    env: str = "HalfCheetah-v4"
    activity = "run forward on two legs"
    references = (-280.178953, 12135.0)
    upright_reward = 0
    effort_cost = 0.1
    speed_error = 0.6  # its steps are six times as long
