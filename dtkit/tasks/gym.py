"""Any registered Gymnasium environment. It alone says what a step pays, and when an episode ends."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, flatdim

from dtkit.episodes import Rows, Scene, Vector
from dtkit.errors import DtkitError
from dtkit.sim.env import Info, check_action
from dtkit.tasks.task import Engine, Layout, Task, View

if TYPE_CHECKING:
    import mujoco

    from dtkit.sim.rendering import Frames


class GymEnv(gymnasium.Wrapper):
    """Flat observations, with success and MuJoCo's state under dtkit's names."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.parts = env.observation_space.spaces if isinstance(env.observation_space, Dict) else {}
        self.core: Any = env.unwrapped
        flat = isinstance(env.observation_space, Box) and len(env.observation_space.shape) == 1
        super().__init__(env if flat else gymnasium.wrappers.FlattenObservation(env))

    def _renamed(self, info: Info) -> Info:
        renamed = {key: value for key, value in info.items() if key not in ("state", "scene")}
        if "is_success" in info or "success" in info:
            renamed["success"] = bool(info.get("is_success", info.get("success")))
        if hasattr(self.core, "set_state") and hasattr(self.core, "data"):
            renamed["state"] = np.concatenate([[self.core.data.time], self.core.data.qpos, self.core.data.qvel])
        return renamed

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Vector, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        if options and "state" in options:
            self.core.set_state(*np.split(options["state"][1:], [self.core.model.nq]))
            observation = self.core._get_obs()
        return observation, self._renamed(info)

    def step(self, action: Any) -> tuple[Vector, float, bool, bool, Info]:
        check_action(self, action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, float(reward), terminated, truncated, self._renamed(info)


@dataclass(frozen=True)
class Gym(Task):
    @cached_property
    def layout(self) -> Layout:
        with self.make_env() as env:
            return tuple((key, flatdim(space)) for key, space in env.parts.items())

    @property
    def horizon(self) -> int:
        spec = gymnasium.registry.get(self.env)
        return (spec and spec.max_episode_steps) or 1000

    @property
    def engines(self) -> tuple[Engine, ...]:
        return (Engine("gymnasium"),)

    def build(self, engine: Engine, horizon: int) -> GymEnv:
        if self.env not in gymnasium.registry:  # Gymnasium would import the module that a stored id names
            raise DtkitError(f"{self.env} is not registered with Gymnasium. Import the package that registers it.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # an old version is chosen on purpose
            try:
                env = gymnasium.make(self.env, max_episode_steps=horizon, disable_env_checker=True, **self.options)
            except (gymnasium.error.Error, ImportError, TypeError) as error:
                raise DtkitError(f"Gymnasium cannot build {self}: {error}") from error
        if not isinstance(env.action_space, Discrete) and len(env.action_space.shape or ()) != 1:
            raise DtkitError(f"{self} acts in {env.action_space}. dtkit handles Discrete and flat Box actions.")
        return GymEnv(env)

    @cached_property
    def step_seconds(self) -> float:
        with self.make_env() as env:
            return env.core.dt

    def visible_model(self) -> "mujoco.MjModel":
        import mujoco

        model = self.make_env().core.model
        model.geom_size[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE, :2] = 0  # a floor with no edge to run off
        model.mat_texrepeat[:] = 1
        model.mat_texuniform[:] = 1
        return model

    def render(self, states: Rows, scene: Scene, size: int, camera: View = None) -> "Frames":
        from dtkit.sim.rendering import Camera, render

        return render(self, states, Camera((0, 0, 0.9), 3.0, 90, -8, follows=True), camera, size)
