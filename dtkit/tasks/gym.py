"""Any registered Gymnasium environment. It alone says what a step pays, and when an episode ends."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, flatdim, flatten, flatten_space
from jaxtyping import Int
from PIL import Image, ImageOps

from dtkit.episodes import Episode, Rows, Scene, Vector
from dtkit.errors import DtkitError, NoVideo, check_choice
from dtkit.pictures import Pictures, fitted, is_picture
from dtkit.sim.env import Info, check_action
from dtkit.tasks.task import Engine, Layout, Task, View

if TYPE_CHECKING:
    import mujoco

    from dtkit.sim.rendering import Frames

# Those of Gymnasium's that a file may name. They take plain values, and keep nothing between episodes.
WRAPPERS = (
    *("ClipAction", "ClipReward", "FilterObservation", "FlattenObservation", "FrameStackObservation"),
    *("RescaleAction", "RescaleObservation", "TimeAwareObservation", "TimeLimit"),
)
PIXELS = "pixels"  # the name of an observation that is one picture


class GymEnv(gymnasium.Wrapper):
    """Flat observations, with success, MuJoCo's state and any pictures under dtkit's names in `info`."""

    def __init__(self, env: gymnasium.Env, has_cameras: bool) -> None:
        super().__init__(env)
        self.core: Any = env.unwrapped
        space = env.observation_space
        self.is_named = isinstance(space, Dict)
        every = dict(space.spaces) if isinstance(space, Dict) else {PIXELS: space}
        self.picture_keys = [
            key for key, part in every.items() if isinstance(part, Box) and is_picture(part.shape, part.dtype)
        ]
        self.cameras = self.picture_keys if has_cameras else []
        self.parts = {key: part for key, part in every.items() if key not in self.cameras}
        self.is_flat = isinstance(space, Box) and len(space.shape) == 1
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
            renamed["pictures"] = {key: fitted(named[key], key).copy() for key in self.cameras}
        return np.concatenate([np.zeros(0), *(flatten(part, named[key]) for key, part in self.parts.items())]), renamed

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Vector, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        if options and "state" in options:
            self.core.set_state(*np.split(options["state"][1:], [self.core.model.nq]))
            observation = self.core._get_obs()
        return self._translated(observation, info)

    def step(self, action: Any) -> tuple[Vector, float, bool, bool, Info]:
        check_action(self, action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation, info = self._translated(observation, info)
        return observation, float(reward), terminated, truncated, info


@dataclass(frozen=True)
class Gym(Task):
    """`options` are the environment's own, and may hold its `max_episode_steps` and the `wrappers` around it."""

    def __getstate__(self) -> dict[str, Any]:
        """A worker has not run the user's `register`, so what that recorded goes with the task."""
        return vars(self) | {"registered": self.registered}

    @cached_property
    def registered(self) -> EnvSpec | None:
        return gymnasium.registry.get(self.env)

    @cached_property
    def edition(self) -> str:  # type: ignore[override]
        if self.registered is None or str(self.registered.entry_point).startswith("gymnasium."):
            return ""
        from dtkit.method.own import fingerprint  # with torch, which the workers that step it need not import

        with self.whole.make_env() as env:
            return fingerprint([type(env.core), self.registered.kwargs])

    @property
    def has_cameras(self) -> bool:
        """Without any, pictures are numbers like the rest."""
        return bool(self.cameras)

    @property
    def whole(self) -> Self:
        return replace(self, chosen=None) if self.chosen is not None else self

    @cached_property
    def layout(self) -> Layout:
        with self.whole.make_env() as env:
            return tuple((key, flatdim(space)) for key, space in env.parts.items() if env.is_named)

    @cached_property
    def camera_names(self) -> tuple[str, ...]:  # type: ignore[override]
        with self.whole.make_env() as env:
            return tuple(env.picture_keys)

    def with_own_cameras(self) -> Self:
        if not self.camera_names or self.chosen is not None:
            return self
        seeing = replace(self, cameras=self.camera_names)
        return seeing if seeing.layout else replace(seeing, chosen=())

    def look(self, infos: Sequence[Info], scenes: Sequence[Scene]) -> Pictures:
        return np.array([[info["pictures"][camera] for camera in self.cameras] for info in infos])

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

    def original(self, horizon: int, **options: Any) -> gymnasium.Env:
        """As its user would make it."""
        if self.registered is None:  # Gymnasium would import the module that a stored id names
            raise DtkitError(f"{self.env} is not registered with Gymnasium. Import the package that registers it.")
        options |= {"disable_env_checker": True} | self.options | {"max_episode_steps": horizon}
        wrappers = options.pop("wrappers", ())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # an old version is chosen on purpose
            try:
                env = gymnasium.make(self.registered, **options)
                for name, settings in wrappers:
                    check_choice("wrapper", name, WRAPPERS)
                    env = getattr(gymnasium.wrappers, name)(env, **settings)
            except (gymnasium.error.Error, ImportError, TypeError) as error:
                raise DtkitError(f"Gymnasium cannot build {self}: {error}") from error
        return env

    def build(self, engine: Engine, horizon: int) -> GymEnv:
        env = self.original(horizon)
        if not isinstance(env.action_space, Discrete) and len(env.action_space.shape or ()) != 1:
            raise DtkitError(f"{self} acts in {env.action_space}. dtkit handles Discrete and flat Box actions.")
        return GymEnv(env, self.has_cameras)

    # Video

    @cached_property
    def step_seconds(self) -> float:
        with self.whole.make_env() as env:
            return getattr(env.core, "dt", None) or 1 / env.metadata.get("render_fps", 20)

    def visible_model(self) -> "mujoco.MjModel":
        import mujoco

        model = self.whole.make_env().core.model
        model.geom_size[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE, :2] = 0  # a floor with no edge to run off
        model.mat_texrepeat[:] = 1
        model.mat_texuniform[:] = 1
        return model

    def render(self, states: Rows, scene: Scene, size: int, camera: View = None) -> "Frames":
        from dtkit.sim.rendering import Camera, render

        return render(self, states, Camera((0, 0, 0.9), 3.0, 90, -8, follows=True), camera, size)

    def frames(self, episode: Episode, steps: Int[np.ndarray, " frame"], size: int, camera: View = None) -> "Frames":
        if episode.states is not None or (episode.seed is None and not episode.films):
            return super().frames(episode, steps, size, camera)
        return self.replayed(episode, steps, size, camera)

    def replayed(self, episode: Episode, steps: Int[np.ndarray, " frame"], size: int, camera: View) -> "Frames":
        """The environment's own `render()`, as it takes the episode's actions again from the episode's seed."""
        if episode.seed is None:
            return Task.frames(self, replace(episode, states=None), steps, size, camera)
        if camera is not None:
            raise DtkitError(f"{self} chooses its own view. Leave camera= out.")
        wanted, frames = set(steps.tolist()), []
        with self.selecting(GymEnv(self.original(len(episode), render_mode="rgb_array"), self.has_cameras)) as env:
            observation, _ = env.reset(seed=episode.seed)
            for step in range(len(episode) + 1):
                if step < len(episode) and not np.allclose(observation, episode.observations[step], 1e-3, 1e-3):
                    raise NoVideo(f"{self} did not repeat the episode. Draw all its randomness from self.np_random.")
                if step in wanted:
                    frames.append(self._own_frame(env, size))
                if step < len(episode):
                    observation, *_ = env.step(episode.actions[step])
        return np.stack(frames)

    def _own_frame(self, env: gymnasium.Env, size: int) -> np.ndarray:
        try:
            picture = Image.fromarray(np.asarray(env.render(), np.uint8)).convert("RGB")
        except (NotImplementedError, TypeError, ValueError, gymnasium.error.Error) as error:
            raise NoVideo(f"For video, the render() of {self} must return an RGB array ({error!r}).") from error
        return np.asarray(ImageOps.pad(picture, (size, size)))
