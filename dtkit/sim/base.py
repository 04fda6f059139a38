"""What every dtkit environment offers."""

from typing import Any

import gymnasium
import numpy as np

from dtkit.episodes import Vector
from dtkit.errors import DtkitError
from dtkit.sim.tasks import Task

Info = dict[str, Any]
Reading = tuple[Vector, float, bool]  # observation, dense reward, success


def check_action(env: gymnasium.Env, given: Any) -> Vector:
    action = np.asarray(given, dtype=float)
    if action.shape != env.action_space.shape or not np.isfinite(action).all():
        raise DtkitError(f"An action here is finite, with shape {env.action_space.shape}; got {given!r}.")
    return action


class ArmEnv(gymnasium.Env):
    """A robot arm whose observation, reward and success are functions of a state row and a scene."""

    scene: tuple[float, ...] = ()

    def __init__(self, task: Task, horizon: int) -> None:
        self.task, self.horizon, self.steps = task, horizon, 0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Vector, Info]:
        """`options` may hold `state`, a row of a robomimic file's `states`, and `scene`, the cube's half-sizes."""
        super().reset(seed=seed)
        options = options or {}
        row, scene = self.draw_start()
        if "state" in options:
            given = np.asarray(options["state"], dtype=float)
            if given.shape != row.shape or not np.isfinite(given).all():
                raise DtkitError(f"A state of {self.task} is {len(row)} finite numbers; this has shape {given.shape}.")
            row = given
        self.scene, self.steps = tuple(options.get("scene", ())) or scene, 0
        self.begin(row)
        observation, _, success = self.read()
        return observation, {"success": success, "state": self.state(), "scene": self.scene}

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, Info]:
        self.move(check_action(self, action))
        self.steps += 1
        observation, reward, success = self.read()
        info = {"success": success, "state": self.state()}
        return observation, float(success) if self.task.sparse else reward, success, self.steps >= self.horizon, info

    def draw_start(self) -> tuple[Vector, tuple[float, ...]]:
        raise NotImplementedError

    def begin(self, row: Vector) -> None:
        """Start an episode at `row` in `self.scene`, with a fresh controller."""
        raise NotImplementedError

    def restore(self, row: Vector) -> None:
        """Jump to a state, leaving the controller as it is."""
        raise NotImplementedError

    def command_gripper(self, action: Vector) -> None:
        """Update the gripper's command, which a state does not hold, as if `action` had been taken."""
        raise NotImplementedError

    def move(self, action: Vector) -> None:
        raise NotImplementedError

    def read(self) -> Reading:
        raise NotImplementedError

    def state(self) -> Vector:
        raise NotImplementedError
