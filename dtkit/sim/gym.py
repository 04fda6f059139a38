"""Gymnasium's own environments, reporting states as the arms do."""

import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from dtkit.episodes import Vector
from dtkit.errors import DtkitError
from dtkit.sim.base import Info, check_action
from dtkit.sim.tasks import Task, find_task


class GymEnv(gymnasium.Wrapper):
    def __init__(self, task: Task, horizon: int) -> None:
        find_task(task.env)  # a stored task is checked like a typed one
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # version 4 is chosen on purpose
            try:
                env = gymnasium.make(task.env, max_episode_steps=horizon, disable_env_checker=True, **task.options)
            except (gymnasium.error.Error, ImportError, TypeError) as error:
                raise DtkitError(f"Gymnasium cannot build {task}: {error}") from error
        if not isinstance(env.action_space, Discrete) and len(env.action_space.shape or ()) != 1:
            raise DtkitError(f"{task} acts in {env.action_space}. dtkit handles Discrete and flat Box actions.")
        flat = isinstance(env.observation_space, Box) and len(env.observation_space.shape) == 1
        super().__init__(env if flat else gymnasium.wrappers.FlattenObservation(env))
        self.core: Any = env.unwrapped

    def _with_state(self, info: Info) -> Info:
        info["success"] = bool(info.get("is_success", info.get("success", False)))
        if hasattr(self.core, "set_state"):
            info["state"] = np.concatenate([[self.core.data.time], self.core.data.qpos, self.core.data.qvel])
        return info

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Vector, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        if options and "state" in options:
            self.core.set_state(*np.split(options["state"][1:], [self.core.model.nq]))
            observation = self.core._get_obs()
        return observation, self._with_state(info)

    def step(self, action: Any) -> tuple[Vector, float, bool, bool, Info]:
        check_action(self, action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, float(reward), terminated, truncated, self._with_state(info)
