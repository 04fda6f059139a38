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

from dtkit.records.columns import Columns
from dtkit.records.episodes import Rows, Scene, Vector
from dtkit.records.pictures import SIZE, Frames
from dtkit.records.rewards import SuccessBonus
from dtkit.sim import suite
from dtkit.sim.env import StateEnv
from dtkit.sim.rendering import Camera, render
from dtkit.support.errors import DtkitError
from dtkit.tasks.arms import scenes
from dtkit.tasks.arms.env_args import DEFAULT_CONTROLLER
from dtkit.tasks.arms.stock import StockEnv, named_observation
from dtkit.tasks.task import Engine, Scoring, Sensor, Task, Video, View

CAMERAS = ("agentview", "robot0_eye_in_hand", "frontview", "sideview")
HAND_KINDS = {"robot0_eef_pos": "position", "robot0_eef_quat": "quaternion"}
STOCK = Engine("robosuite", processes=True, batch=8)  # an environment weighs 100 MB
HAND_DOWN = np.array([np.pi, np.pi, 0]) / 2**0.5  # as an episode starts
# Bodies that are drawn by their collision shapes. What stands still would take a third of a clip's time. The whole
# robot's meshes would take nine tenths of a small picture's, and show no more.
STILL, SKETCHED = "fixed_mount|robot0_link0", "fixed_mount|robot0|gripper0"
LOCK = threading.RLock()  # guards the environments that `reference` shares


def without_jumps(turns: Float[np.ndarray, "step 3"]) -> Float[np.ndarray, "step 3"]:
    """The same rotation vectors, each in the form nearest the last. Files flip them at half a turn: the hand's own."""
    others = turns * (1 - 2 * np.pi / np.linalg.norm(turns, axis=1, keepdims=True).clip(min=1e-9))
    smooth = [HAND_DOWN]
    for forms in zip(turns, others, strict=True):
        smooth.append(min(forms, key=lambda form: np.linalg.norm(form - smooth[-1])))
    return np.array(smooth[1:], turns.dtype)


def _joints(columns: np.ndarray, function: Any, states: Rows, scene: Scene) -> Rows:
    return function(states[:, columns])


class Sketch(NamedTuple):
    """A task's scene as a policy's cameras see it."""

    task: "Arm"

    def visible_model(self) -> mujoco.MjModel:
        return self.task.visible_model(SKETCHED)


@dataclass(frozen=True)
class Arm(Task):
    horizon = 400
    # The dense return favours dawdling failures, so a policy steered by it would aim to fail.
    scoring = Scoring(SuccessBonus(500), ends_at_success=True)
    camera: ClassVar[Camera] = Camera((0, 0, 0.9), 1.5, 180, -30)
    unscaled_reward: ClassVar[float] = 1.0  # what success pays where a file's `reward_scale` is null

    @cached_property
    def columns(self) -> Columns:
        with LOCK:
            env = reference(self)
            seen = named_observation(env)
        observation = {key: (HAND_KINDS.get(key, "number"), len(part)) for key, part in seen.items()}
        return Columns.declare({"observation": observation, "action": self._action_parts(env.action_dim)})

    def _action_parts(self, size: int) -> dict[str, Any]:
        if not self.takes_poses:
            return {"action": size}
        grip = {"grip": ("switch", size - 6)} if size > 6 else {}
        if self.is_absolute:
            return {"position": ("target", 3, "robot0_eef_pos"), "rotation": ("target", 3)} | grip
        return {"move": ("rate", 3), "turn": ("rate", 3)} | grip

    @cached_property
    def sensors(self) -> dict[str, Sensor]:
        """The joints, and the scene's cameras."""
        with LOCK:
            env = reference(self)
        robot, speeds = env.robots[0], 1 + env.sim.model.nq
        joints = np.add(robot._ref_joint_pos_indexes, 1)
        in_a_state = {
            "joint_pos": (joints, np.asarray),
            "joint_pos_cos": (joints, np.cos),
            "joint_pos_sin": (joints, np.sin),
            "joint_vel": (np.add(robot._ref_joint_vel_indexes, speeds), np.asarray),
            "gripper_qvel": (np.add(robot._ref_gripper_joint_vel_indexes.get("right") or [], speeds), np.asarray),
        }
        sensors = {
            f"robot0_{name}": Sensor(len(columns), partial(_joints, columns, function))
            for name, (columns, function) in in_a_state.items()
            if len(columns)
        }
        return sensors | {f"{name}_image": Sensor(0, partial(self.photograph, name)) for name in CAMERAS}

    @property
    def engines(self) -> tuple[Engine, ...]:
        return (STOCK,)

    def build(self, engine: Engine, horizon: int) -> StateEnv:
        return StockEnv(self, horizon)

    @property
    def controller(self) -> dict[str, Any]:
        given = self.options.get("controller_configs")
        return given["body_parts"]["right"] if given else DEFAULT_CONTROLLER

    @property
    def is_absolute(self) -> bool:
        """Whether actions are poses, and not changes of pose."""
        return self.controller.get("input_type") == "absolute"

    @property
    def takes_poses(self) -> bool:
        """Whether an action begins with the hand's position and rotation, or with their changes."""
        return self.controller["type"] == "OSC_POSE" and self.controller.get("impedance_mode", "fixed") == "fixed"

    def limit(self, actions: Rows) -> Rows:
        if not self.is_absolute:
            with LOCK:
                return actions.clip(*reference(self).action_spec)
        if not self.takes_poses:
            return actions
        return np.hstack([actions[:, :3], without_jumps(actions[:, 3:6]), actions[:, 6:]])

    # A scene is what differs between episodes but is not in their states. Most tasks have none.

    @property
    def placed(self) -> dict[str, int]:
        """The bodies whose poses are the scene, by name."""
        return _placed(self)

    def sample_start(self, rng: np.random.Generator, env: Any) -> tuple[Vector, Scene]:
        """A state row and a scene. It may reset stock robosuite's `env`."""
        suite.reseed(env, rng)
        env.reset()
        return env.sim.get_state().flatten(), scenes.scene_of(env.sim.model._model, list(self.placed.values()))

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
                f"{where}: its states and actions, of shapes {found}, are not those of {self.name} with its robot and "
                f"controller, {wanted}. Check task= and `env_args`, and keep each task in a file of its own."
            )
        gap = np.median(np.diff(states[:, 0])) if len(states) > 1 else 0
        if gap > 0 and abs(gap / self.video.step_seconds - 1) > 0.1:
            raise DtkitError(
                f"{where}: its states are {gap:.3g} s apart, not {self.video.step_seconds:.3g}. "
                "Set `control_freq` in `env_args`."
            )

    def could_start(self, state: np.ndarray) -> bool:
        return True

    def from_any_release(self, observations: Rows) -> Rows | None:
        """Stored observations in today's layout, or None if theirs cannot be told."""
        return None

    def model_file(self, scene: Scene) -> str:
        xml = _model_file(self)
        return scenes.write_poses(xml, list(self.placed), scene) if self.placed else xml

    # Video

    @property
    def video(self) -> Video:
        return super().video._replace(render=self.render, clip_frames=50)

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
        return render(self, states, self.camera, camera, size, partial(self.set_scene, scene=scene))

    def photograph(self, camera: str, states: Rows, scene: Scene) -> Frames:
        prepare = partial(self.set_scene, scene=scene)
        return render(Sketch(self), states, self.camera, camera, SIZE, prepare, hulls=True)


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
