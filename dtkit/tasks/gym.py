"""Any registered Gymnasium environment. It alone says what a step pays, and when an episode ends."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, flatdim, flatten, flatten_space
from gymnasium.wrappers import TimeLimit

from dtkit.records.columns import Columns, Layout
from dtkit.records.episodes import Rows, Scene, Vector
from dtkit.records.pictures import PIXELS, Frames, Look, Shape, fitted, is_picture, shape_for
from dtkit.sim.env import Info, check_action
from dtkit.support.errors import DtkitError, check_choice
from dtkit.tasks.task import Engine, Sensor, Task, Video, View

if TYPE_CHECKING:
    import mujoco

# Those of Gymnasium's that a file may name. They take plain values, and keep nothing between episodes.
WRAPPERS = (
    *("ClipAction", "ClipReward", "FilterObservation", "FlattenObservation", "FrameStackObservation"),
    *("RescaleAction", "RescaleObservation", "TimeAwareObservation", "TimeLimit"),
)


def time_limits(env: gymnasium.Env) -> Iterator[TimeLimit]:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, TimeLimit):
            yield env
        env = env.env


def _with_horizon(env: gymnasium.Env, horizon: int) -> gymnasium.Env:
    """Its limits change once it is built, so that a wrapper which shows the time keeps the data's scale."""
    for limit in time_limits(env):
        limit._max_episode_steps = horizon
    return TimeLimit(env, horizon)


def check_action_space(space: Any, owner: str) -> None:
    """Whole numbers side by side are several choices, which a network would answer with fractions."""
    is_amounts = isinstance(space, Box) and len(space.shape) == 1 and np.issubdtype(space.dtype, np.floating)
    if not (is_amounts or isinstance(space, Discrete)):
        raise DtkitError(f"{owner} acts in {space}. dtkit handles Discrete, and a flat Box of floats: wrap it in one.")


class GymEnv(gymnasium.Wrapper):
    """Flat observations, with success, MuJoCo's state and any pictures under dtkit's names in `info`."""

    def __init__(self, env: gymnasium.Env, has_cameras: bool = True) -> None:
        super().__init__(env)
        self.picture = Look().shape  # that its pictures are given in
        self.core: Any = env.unwrapped
        space = env.observation_space
        self.is_named = isinstance(space, Dict)
        self.is_flat = isinstance(space, Box) and len(space.shape) == 1
        every = dict(space.spaces) if isinstance(space, Dict) else {PIXELS: space}
        shapes = {key: part.shape or () for key, part in every.items()}
        self.cameras = {key: shape for key, shape in shapes.items() if has_cameras and is_picture(shape)}
        self.parts = {key: part for key, part in every.items() if key not in self.cameras}
        self.layout: Layout = tuple((key, flatdim(part)) for key, part in self.parts.items() if self.is_named)
        numbers = flatten_space(Dict(list(self.parts.items()))) if self.parts else Box(0, 1, (0,))
        self.observation_space = space if self.is_flat else numbers  # type: ignore[assignment]

    def _translated(self, observation: Any, info: Info) -> tuple[Vector, Info]:
        renamed = {key: value for key, value in info.items() if key not in ("state", "scene", "pictures")}
        if "is_success" in info or "success" in info:
            renamed["success"] = bool(info.get("is_success", info.get("success")))
        if hasattr(self.core, "set_state") and hasattr(self.core, "data"):
            renamed["state"] = np.concatenate([[self.core.data.time], self.core.data.qpos, self.core.data.qvel])
        if self.is_flat:
            return np.asarray(observation), renamed
        named = observation if self.is_named else {PIXELS: observation}
        if self.cameras:
            renamed["pictures"] = {key: fitted(named[key], self.picture, key).copy() for key in self.cameras}
        return np.concatenate([np.zeros(0), *(flatten(part, named[key]) for key, part in self.parts.items())]), renamed

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Vector, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        if options and "state" in options:
            self.core.set_state(*np.split(options["state"][1:], [self.core.model.nq]))
            observation = self.core._get_obs()
        return self._translated(observation, info)

    def step(self, action: Any) -> tuple[Vector, float, bool, bool, Info]:
        check_action(self, action)
        observation, reward, terminated, truncated, info = self.env.step(copy.copy(action))  # it may scale it in place
        observation, info = self._translated(observation, info)
        return observation, float(reward), terminated, truncated, info


@dataclass(frozen=True)
class Gym(Task):
    """`options` are the environment's own, and may hold its `max_episode_steps` and the `wrappers` around it."""

    has_cameras: bool = field(default=True, compare=False)  # without any, pictures are numbers like the rest

    def __getstate__(self) -> dict[str, Any]:
        """A worker has not run the user's `register`, so what that recorded goes with the task."""
        return vars(self) | {"registered": self.registered}

    @cached_property
    def registered(self) -> EnvSpec | None:
        return gymnasium.registry.get(self.env)

    @cached_property
    def _inspected(self) -> tuple[Layout, dict[str, tuple[int, ...]], float]:
        """Its keys, its cameras' shapes, and the seconds of a step."""
        env = GymEnv(self.original(), self.has_cameras)
        env.close()
        return env.layout, env.cameras, getattr(env.core, "dt", None) or 1 / env.metadata.get("render_fps", 20)

    @property
    def columns(self) -> Columns:
        layout, _, _ = self._inspected
        return Columns.unknown(layout)

    @property
    def sensors(self) -> dict[str, Sensor]:
        _, cameras, _ = self._inspected
        return dict.fromkeys(cameras, Sensor(0, None))

    @property
    def picture(self) -> Shape:
        """In its first camera's proportions."""
        _, cameras, _ = self._inspected
        return shape_for(next(iter(cameras.values()), Look().shape))

    @property
    def video(self) -> Video:
        _, _, step_seconds = self._inspected
        return Video(step_seconds, self.render)

    @property
    def horizon(self) -> int:
        return self.options.get("max_episode_steps") or (self.registered and self.registered.max_episode_steps) or 1000

    @cached_property
    def engines(self) -> tuple[Engine, ...]:
        try:
            cloudpickle.dumps(self)
        except (TypeError, cloudpickle.pickle.PicklingError):  # it holds a lock or a connection, so it stays here
            return (Engine("gymnasium"),)
        return (Engine("gymnasium", processes=True),)

    def original(self, render_mode: str | None = None) -> gymnasium.Env:
        """As its user would make it."""
        if self.registered is None:  # Gymnasium would import the module that a stored id names
            raise DtkitError(f"{self.env} is not registered with Gymnasium. Import the package that registers it.")
        options: dict[str, Any] = {"disable_env_checker": True, "max_episode_steps": self.horizon} | self.options
        options |= {"render_mode": render_mode} if render_mode else {}
        wrappers = options.pop("wrappers", ())
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # old versions are on purpose
            try:
                env = gymnasium.make(self.registered, **options)
                for name, settings in wrappers:
                    check_choice("wrapper", name, WRAPPERS)
                    env = getattr(gymnasium.wrappers, name)(env, **settings)
            except (gymnasium.error.Error, ImportError, TypeError) as error:
                raise DtkitError(f"Gymnasium cannot build {self.name}: {error}") from error
        return env

    def build(self, engine: Engine, horizon: int, render_mode: str | None = None) -> GymEnv:
        env = self.original(render_mode)
        check_action_space(env.action_space, self.name)
        return GymEnv(_with_horizon(env, horizon), self.has_cameras)

    def visible_model(self, style: str) -> "mujoco.MjModel":
        import mujoco

        model = GymEnv(self.original()).core.model
        model.geom_size[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE, :2] = 0  # a floor with no edge to run off
        model.mat_texrepeat[:] = 1
        model.mat_texuniform[:] = 1
        return model

    def render(self, states: Rows, scene: Scene, size: int, camera: View = None) -> Frames:
        """For an environment on MuJoCo, whose episodes have states."""
        from dtkit.sim.rendering import CLIP, Camera, render

        return render(self, states, Camera((0, 0, 0.9), 3.0, 90, -8, follows=True), camera, Look((size, size), CLIP))
