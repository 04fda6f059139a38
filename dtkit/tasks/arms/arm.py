"""Any single-arm robosuite task, on stock robosuite."""

import copy
import re
import threading
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar

import mujoco
import numpy as np

from dtkit.episodes import Rows, Scene
from dtkit.errors import DtkitError
from dtkit.rewards import Rule, SuccessBonus
from dtkit.sim import suite
from dtkit.sim.env import StateEnv
from dtkit.sim.rendering import Camera, Frames, render
from dtkit.tasks.task import Engine, Layout, Task, View

# The paper's inputs: the hand's position and quaternion (xyzw), the fingers, and robosuite 1.5's `object`.
OBSERVATION_KEYS = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos", "object")
STOCK = Engine("robosuite", processes=True, batch=8)  # an environment weighs 100 MB
LOCK = threading.RLock()  # guards the environments that `reference` shares
DEFAULT_CONTROLLER = {
    "type": "OSC_POSE",
    "input_max": 1,
    "input_min": -1,
    "output_max": [0.05, 0.05, 0.05, 0.5, 0.5, 0.5],
    "output_min": [-0.05, -0.05, -0.05, -0.5, -0.5, -0.5],
    "kp": 150,
    "damping_ratio": 1,
    "impedance_mode": "fixed",
    "position_limits": None,
    "orientation_limits": None,
    "uncouple_pos_ori": True,
    "input_type": "delta",
    "interpolation": None,
    "gripper": {"type": "GRIP"},
}


def named_observation(env: Any) -> dict[str, np.ndarray]:
    env._update_observables(force=True)  # twice, because relative poses are one update late
    seen = env._get_observations(force_update=True)
    return {key: seen["object-state" if key == "object" else key] for key in OBSERVATION_KEYS}


@dataclass(frozen=True)
class Arm(Task):
    has_success = True
    reward_limits = (0, 1)
    clip_frames = 50
    camera: ClassVar[Camera] = Camera((0, 0, 0.9), 1.5, 180, -30)
    unscaled_reward: ClassVar[float] = 1.0  # what success pays where a file's `reward_scale` is null

    @cached_property
    def layout(self) -> Layout:
        with LOCK:
            return tuple((key, len(part)) for key, part in named_observation(reference(self)).items())

    @property
    def horizon(self) -> int:
        return 400

    @property
    def ends_at_success(self) -> bool:
        return True

    @property
    def dense_rule(self) -> Rule:
        """The dense return favours dawdling failures, so a policy steered by it would aim to fail."""
        return SuccessBonus(500)

    @property
    def engines(self) -> tuple[Engine, ...]:
        return (STOCK,)

    def build(self, engine: Engine, horizon: int) -> StateEnv:
        from dtkit.tasks.arms.stock import StockEnv

        return StockEnv(self, horizon)

    @property
    def controller(self) -> dict[str, Any]:
        given = self.options.get("controller_configs")
        return given["body_parts"]["right"] if given else DEFAULT_CONTROLLER

    def limit(self, actions: Rows) -> Rows:
        if self.controller.get("input_type") == "absolute":
            return actions
        low, high = self._action_limits
        return actions.clip(low, high)

    @cached_property
    def _action_limits(self) -> tuple[Any, Any]:
        with LOCK:
            return reference(self).action_spec

    # A scene is what differs between episodes but is not in their states. Most tasks have none.

    def sample_scene(self, rng: np.random.Generator, env: Any) -> Scene:
        """Before stock robosuite's `env` is reset."""
        return ()

    def set_scene(self, model: mujoco.MjModel, scene: Scene) -> None:
        """Call `mj_setConst` before stepping."""

    def read_scene(self, model_file: str, where: str) -> Scene:
        return ()

    # Files

    def check_recording(self, env: StateEnv, states: Rows, actions: Rows, where: str) -> None:
        wanted = env.state().shape, env.action_space.shape
        found = states.shape[1:], actions.shape[1:]
        if found != wanted or not self.could_start(states[0]):
            raise DtkitError(
                f"{where}: its states and actions, of shapes {found}, are not those of {self} with its robot and "
                f"controller, {wanted}. Check task= and `env_args`, and keep each task in a file of its own."
            )
        gap = np.median(np.diff(states[:, 0])) if len(states) > 1 else 0
        if gap > 0 and abs(gap / self.step_seconds - 1) > 0.1:
            raise DtkitError(
                f"{where}: its states are {gap:.3g} s apart, not {self.step_seconds:.3g}. "
                "Set `control_freq` in `env_args`."
            )

    def could_start(self, state: np.ndarray) -> bool:
        return True

    def from_any_release(self, observations: Rows) -> Rows | None:
        """Stored observations in today's layout, or None if theirs cannot be told."""
        return None

    def env_args(self) -> dict[str, Any]:
        arm = DEFAULT_CONTROLLER | {"input_ref_frame": "world", "ramp_ratio": 0.2}
        settings = {
            "robots": ["Panda"],
            "control_freq": 20,
            "controller_configs": {"type": "BASIC", "body_parts": {"right": arm}},
            "has_renderer": False,
            "has_offscreen_renderer": False,
            "use_camera_obs": False,
            "ignore_done": True,
        }
        return {"env_name": self.env, "env_version": "1.5.2", "type": 1, "env_kwargs": settings | self.options}

    def model_file(self, scene: Scene) -> str:
        return _model_file(self)

    # Video

    @property
    def step_seconds(self) -> float:
        return 1 / self.options.get("control_freq", 20)

    def visible_model(self) -> mujoco.MjModel:
        """What stands still is drawn by its collision shapes. Its meshes would take a third of a frame's time."""
        with LOCK:
            model = copy.copy(reference(self).sim.model._model)
        for geom in map(model.geom, range(model.ngeom)):
            body = model.body(geom.bodyid[0]).name
            shown = geom.group[0] != 0  # robosuite's group 0 only collides
            if body.startswith("fixed_mount") or body == "robot0_link0":
                shown = not shown
                geom.matid = -1
                geom.rgba = (0.85, 0.85, 0.85, 1) if body == "robot0_link0" else (0.2, 0.2, 0.2, 1)
            geom.group = max(geom.group[0], 1) if shown else 5
        return model

    def render(self, states: Rows, scene: Scene, size: int, camera: View = None) -> Frames:
        return render(self, states, self.camera, camera, size, lambda model: self.set_scene(model, scene))


@cache
def reference(task: Arm) -> Any:
    """One shared environment, the source of a task's model and of its start distribution."""
    env = suite.make(task.env, task.options, hard_reset=False, seed=0)  # seeded, so that rounding does not vary
    env.reset()
    return env


@cache
def _model_file(task: Arm) -> str:
    with LOCK:
        xml = reference(task).model.get_xml()
    # robosuite finds its assets by the path from "robosuite/" on, so the folders above stay private.
    return re.sub(r'file="[^"]*/robosuite/', 'file="robosuite/', xml)
