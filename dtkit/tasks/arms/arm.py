"""Any single-arm robosuite task, on stock robosuite."""

import copy
import re
import threading
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, ClassVar, NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float

from dtkit import pictures
from dtkit.episodes import Rows, Scene
from dtkit.errors import DtkitError
from dtkit.rewards import Rule, SuccessBonus
from dtkit.sim import suite
from dtkit.sim.env import StateEnv
from dtkit.sim.rendering import Camera, Frames, render
from dtkit.tasks.arms import scenes
from dtkit.tasks.task import Engine, Layout, Task, View

# The paper's inputs: the hand's position and quaternion (xyzw), the fingers, and robosuite 1.5's `object`.
OBSERVATION_KEYS = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos", "object")
STOCK = Engine("robosuite", processes=True, batch=8)  # an environment weighs 100 MB
HAND_DOWN = np.array([np.pi, np.pi, 0]) / 2**0.5  # as an episode starts
# Bodies that are drawn by their collision shapes. What stands still would take a third of a clip's time. The whole
# robot's meshes would take nine tenths of a small picture's, and show no more.
STILL, SKETCHED = "fixed_mount|robot0_link0", "fixed_mount|robot0|gripper0"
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
    seen["object"] = seen["object-state"]
    return {key: seen[key] for key in OBSERVATION_KEYS if key in seen}  # Wipe's tool has no fingers


def without_jumps(turns: Float[np.ndarray, "step 3"]) -> Float[np.ndarray, "step 3"]:
    """The same rotation vectors, each in the form nearest the last. Files flip them at half a turn: the hand's own."""
    others = turns * (1 - 2 * np.pi / np.linalg.norm(turns, axis=1, keepdims=True).clip(min=1e-9))
    smooth = [HAND_DOWN]
    for forms in zip(turns, others, strict=True):
        smooth.append(min(forms, key=lambda form: np.linalg.norm(form - smooth[-1])))
    return np.array(smooth[1:], turns.dtype)


class Sketch(NamedTuple):
    """A task's scene as a policy's cameras see it."""

    task: "Arm"

    def visible_model(self) -> mujoco.MjModel:
        return self.task.visible_model(SKETCHED)


@dataclass(frozen=True)
class Arm(Task):
    has_success = True
    camera_names = tuple(f"{name}_image" for name in ("agentview", "robot0_eye_in_hand", "frontview", "sideview"))
    clip_frames = 50
    camera: ClassVar[Camera] = Camera((0, 0, 0.9), 1.5, 180, -30)
    unscaled_reward: ClassVar[float] = 1.0  # what success pays where a file's `reward_scale` is null

    @cached_property
    def layout(self) -> Layout:
        with LOCK:
            return tuple((key, len(part)) for key, part in named_observation(reference(self.whole)).items())

    @cached_property
    def _joint_columns(self) -> dict[str, list[int]]:
        """Where they lie in a state row."""
        with LOCK:
            env = reference(self.whole)
        robot, speeds = env.robots[0], 1 + env.sim.model.nq
        columns = dict.fromkeys(
            ("joint_pos", "joint_pos_cos", "joint_pos_sin"), np.add(robot._ref_joint_pos_indexes, 1)
        )
        columns["joint_vel"] = np.add(robot._ref_joint_vel_indexes, speeds)
        columns["gripper_qvel"] = np.add(robot._ref_gripper_joint_vel_indexes.get("right") or [], speeds)
        return {f"robot0_{name}": indices.tolist() for name, indices in columns.items() if len(indices)}

    @property
    def extras(self) -> Layout:
        return tuple((key, len(columns)) for key, columns in self._joint_columns.items())

    def from_states(self, key: str, states: Rows) -> Rows:
        values = states[:, self._joint_columns[key]]
        return np.cos(values) if key.endswith("_cos") else np.sin(values) if key.endswith("_sin") else values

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

    @property
    def is_absolute(self) -> bool:
        """Whether actions are poses, and not changes of pose."""
        return self.controller.get("input_type") == "absolute"

    def limit(self, actions: Rows) -> Rows:
        if self.is_absolute:
            is_pose = self.controller["type"] == "OSC_POSE" and self.controller.get("impedance_mode") == "fixed"
            return np.hstack([actions[:, :3], without_jumps(actions[:, 3:6]), actions[:, 6:]]) if is_pose else actions
        low, high = self._action_limits
        return actions.clip(low, high)

    @cached_property
    def _action_limits(self) -> tuple[Any, Any]:
        with LOCK:
            return reference(self.whole).action_spec

    # A scene is what differs between episodes but is not in their states. Most tasks have none.

    @property
    def placed(self) -> dict[str, int]:
        """The bodies whose poses are the scene, by name."""
        return _placed(self.whole)

    def sample_scene(self, rng: np.random.Generator, env: Any) -> Scene:
        """Reset stock robosuite's `env` to a new start."""
        suite.reseed(env, rng)
        env.reset()
        return scenes.scene_of(env.sim.model._model, list(self.placed.values()))

    def set_scene(self, model: mujoco.MjModel, scene: Scene) -> None:
        """Call `mj_setConst` before stepping."""
        if scene:
            scenes.place(model, list(self.placed.values()), scene)

    def read_scene(self, model_file: str, where: str) -> Scene:
        return scenes.read_poses(model_file, list(self.placed), where)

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
        xml = _model_file(self.whole)
        return scenes.write_poses(xml, list(self.placed), scene) if self.placed else xml

    # Video

    @property
    def step_seconds(self) -> float:
        return 1 / self.options.get("control_freq", 20)

    def visible_model(self, simplified: str = STILL) -> mujoco.MjModel:
        with LOCK:
            model = copy.copy(reference(self).sim.model._model)
        for geom in map(model.geom, range(model.ngeom)):
            body = model.body(geom.bodyid[0]).name
            shown = geom.group[0] != 0  # robosuite's group 0 only collides
            if re.match(simplified, body):
                shown = not shown
                geom.matid = -1
                geom.rgba = (0.2, 0.2, 0.2, 1) if re.search("mount|finger", body) else (0.85, 0.85, 0.85, 1)
            geom.group = max(geom.group[0], 1) if shown else 5
        return model

    def render(self, states: Rows, scene: Scene, size: int, camera: View = None) -> Frames:
        return render(self.whole, states, self.camera, camera, size, partial(self.set_scene, scene=scene))

    def photograph(self, states: Rows, scene: Scene, camera: str) -> Frames:
        view, prepare = camera.removesuffix("_image"), partial(self.set_scene, scene=scene)
        return render(Sketch(self.whole), states, self.camera, view, pictures.SIZE, prepare, hulls=True)


@cache
def reference(task: Arm) -> Any:
    """One shared environment, the source of a task's model and of its start distribution."""
    env = suite.make(task.env, task.options, hard_reset=False, seed=0)  # seeded, so that rounding does not vary
    env.reset()
    return env


@cache
def _placed(task: Arm) -> dict[str, int]:
    with LOCK:
        env = reference(task)
        return {env.sim.model._model.body(body).name: body for body in scenes.placed_bodies(env)}


@cache
def _model_file(task: Arm) -> str:
    with LOCK:
        xml = reference(task).model.get_xml()
    # robosuite finds its assets by the path from "robosuite/" on, so the folders above stay private.
    return re.sub(r'file="[^"]*/robosuite/', 'file="robosuite/', xml)
