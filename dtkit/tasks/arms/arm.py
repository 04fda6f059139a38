"""Any robosuite task, with one arm or two, on stock robosuite."""

import copy
import re
import threading
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, ClassVar

import mujoco
import numpy as np
from jaxtyping import Float

from dtkit.records.columns import Columns
from dtkit.records.episodes import Rows, Scene, Vector
from dtkit.records.pictures import Frames, Look
from dtkit.records.rewards import SuccessBonus
from dtkit.sim import suite
from dtkit.sim.env import StateEnv
from dtkit.sim.rendering import CLIP, Camera, render
from dtkit.support.errors import DtkitError
from dtkit.tasks.arms.env_args import DEFAULT_CONTROLLER
from dtkit.tasks.arms.stock import StockEnv, action_slices, named_observation
from dtkit.tasks.task import Engine, Scoring, Sensor, Task, Video, View

CAMERAS = ("agentview", "robot0_eye_in_hand", "frontview", "sideview")
TWO_ARM_CAMERAS = ("robot1_eye_in_hand", "shouldercamera0", "shouldercamera1")
HAND_KINDS = {"eef_pos": "position", "eef_quat": "quaternion"}
STOCK = Engine("robosuite", processes=True, batch=8)  # an environment weighs 100 MB
HAND_DOWN = np.array([np.pi, np.pi, 0]) / 2**0.5  # as an episode starts
# Bodies that are drawn by their collision shapes. What stands still would take a third of a clip's time. The whole
# robot's meshes would take nine tenths of a small picture's, and show no more.
SIMPLIFIED = {CLIP: r"fixed_mount|robot\d_link0", "sketch": r"fixed_mount|robot\d|gripper\d"}
LOCK = threading.RLock()  # guards the environments that `reference` shares


def without_jumps(turns: Float[np.ndarray, "step 3"]) -> Float[np.ndarray, "step 3"]:
    """The same rotation vectors, each in the form nearest the last. Files flip them at half a turn: the hand's own."""
    others = turns * (1 - 2 * np.pi / np.linalg.norm(turns, axis=1, keepdims=True).clip(min=1e-9))
    smooth = [HAND_DOWN]
    for forms in zip(turns, others, strict=True):
        smooth.append(min(forms, key=lambda form: np.linalg.norm(form - smooth[-1])))
    return np.array(smooth[1:], turns.dtype)


def _joints(columns: np.ndarray, function: Any, states: Rows, scene: Scene, look: Look) -> Rows:
    return function(states[:, columns])


def _in_a_state(robot: Any, positions: int) -> dict[str, tuple[np.ndarray, Any]]:
    """Each of a robot's sensors, as its columns of a state row and a function of them."""
    joints, speeds = np.add(robot._ref_joint_pos_indexes, 1), 1 + positions
    return {
        "joint_pos": (joints, np.asarray),
        "joint_pos_cos": (joints, np.cos),
        "joint_pos_sin": (joints, np.sin),
        "joint_vel": (np.add(robot._ref_joint_vel_indexes, speeds), np.asarray),
        "gripper_qvel": (np.add(robot._ref_gripper_joint_vel_indexes.get("right") or [], speeds), np.asarray),
    }


def _body_tag(name: str) -> str:
    return rf'<body [^<>]{{0,999}}?name="{re.escape(name)}"[^<>]*?(?=/?>)'


@dataclass(frozen=True)
class Arm(Task):
    horizon = 400
    has_looks = True
    # The dense return favours dawdling failures, so a policy steered by it would aim to fail.
    scoring = Scoring(SuccessBonus(500), ends_at_success=True)
    camera: ClassVar[Camera] = Camera((0, 0, 0.9), 1.5, 180, -30)
    unscaled_reward: ClassVar[float] = 1.0  # what success pays where a file's `reward_scale` is null

    @cached_property
    def columns(self) -> Columns:
        with LOCK:
            env = reference(self)
            seen = named_observation(env)
        kinds = {key: HAND_KINDS.get("_".join(key.split("_")[-2:]), "number") for key in seen}
        observation = {key: (kinds[key], len(part)) for key, part in seen.items()}
        action = self._action_parts(env.action_dim) if len(suite.arms(env)) == 1 else self._parts_of_two(env)
        return Columns.declare({"observation": observation, "action": action})

    def _parts_of_two(self, env: Any) -> dict[str, Any]:
        if not self.takes_poses:
            return {"action": env.action_dim}
        parts = {}
        for index, (arm, grip) in enumerate(zip(action_slices(env), action_slices(env, "_gripper"), strict=True)):
            parts[arm.start] = f"arm{index}", ("target" if self.is_absolute else "rate", arm.stop - arm.start)
            if grip.stop > grip.start:
                parts[grip.start] = f"grip{index}", ("switch", grip.stop - grip.start)
        named = dict(parts[start] for start in sorted(parts))
        return named if sum(size for _, size in named.values()) == env.action_dim else {"action": env.action_dim}

    def _action_parts(self, size: int) -> dict[str, Any]:
        if not self.takes_poses:
            return {"action": size}
        grip = {"grip": ("switch", size - 6)} if size > 6 else {}
        if self.is_absolute:
            return {"position": ("target", 3, "robot0_eef_pos"), "rotation": ("target", 3)} | grip
        if "controller_configs" in self.options:  # its axes and scales may be any
            return {"move": ("rate", 3), "turn": ("rate", 3)} | grip
        metres, radians = self.controller["output_max"][::3]
        return {"move": ("move", 3, "robot0_eef_pos", metres), "turn": ("turn", 3, "robot0_eef_quat", radians)} | grip

    @cached_property
    def sensors(self) -> dict[str, Sensor]:
        """The joints, and the scene's cameras."""
        with LOCK:
            env = reference(self)
        sensors = {
            f"robot{index}_{name}": Sensor(len(columns), partial(_joints, columns, function))
            for index, robot in enumerate(env.robots)
            for name, (columns, function) in _in_a_state(robot, env.sim.model.nq).items()
            if len(columns)
        }
        cameras = [*CAMERAS, *(name for name in TWO_ARM_CAMERAS if name in env.sim.model.camera_names)]
        return sensors | {f"{name}_image": Sensor(0, partial(self.photograph, name)) for name in cameras}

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
        with LOCK:
            arms = action_slices(reference(self))
        actions = actions.copy()
        for turn in (slice(arm.start + 3, arm.stop) for arm in arms):
            actions[:, turn] = without_jumps(actions[:, turn])
        return actions

    # A scene is what differs between episodes but is not in their states. Most tasks have none.

    @property
    @cache  # noqa: B019  (by equality, so that the copies which a worker receives share it)
    def placed(self) -> dict[str, int]:
        """The bodies that two resets place differently, such as Door's frame. Their poses are the scene."""
        with LOCK:
            env = reference(self)
            first, second = (_reset_poses(env, np.random.default_rng(seed)) for seed in range(2))
        moved = np.flatnonzero((first != second).any(1)).tolist()
        return {env.sim.model._model.body(body).name: body for body in moved}

    def sample_start(self, rng: np.random.Generator, env: Any) -> tuple[Vector, Scene]:
        """A state row and a scene. It may reset stock robosuite's `env`."""
        poses = _reset_poses(env, rng)
        row = env.sim.get_state().flatten()
        return row, tuple(poses[list(self.placed.values())].ravel().tolist())

    def set_scene(self, model: mujoco.MjModel, scene: Scene) -> None:
        """Call `mj_setConst` before stepping."""
        if scene:
            bodies = list(self.placed.values())
            poses = np.reshape(scene, (len(bodies), 7))
            model.body_pos[bodies], model.body_quat[bodies] = poses[:, :3], poses[:, 3:]

    def read_scene(self, model_file: str, where: str) -> Scene:
        """`model_file` is searched as text."""
        scene: list[float] = []
        for name in self.placed:
            tag = re.search(_body_tag(name), model_file)
            if not tag:
                raise DtkitError(f"{where}: its `model_file` does not say where {name} was, nor can a state. Add it.")
            for attribute, default in (("pos", "0 0 0"), ("quat", "1 0 0 0")):
                given = re.search(rf' {attribute}="([^"]*)"', tag[0])
                scene += map(float, (given[1] if given else default).split())
        return tuple(scene)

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

    def model_file(self, scene: Scene) -> str:
        xml = _model_file(self)
        for name, pose in zip(self.placed, np.reshape(scene, (-1, 7)).astype(str), strict=False):
            tag = f'<body name="{name}" pos="{" ".join(pose[:3])}" quat="{" ".join(pose[3:])}"'
            xml = re.sub(_body_tag(name), tag, xml, count=1)
        return xml

    # Video

    @property
    def video(self) -> Video:
        return super().video._replace(render=self.render, clip_frames=50)

    def visible_model(self, style: str) -> mujoco.MjModel:
        with LOCK:
            model = copy.copy(reference(self).sim.model._model)
        for geom in map(model.geom, range(model.ngeom)):
            body = model.body(geom.bodyid[0]).name
            shown = geom.group[0] != 0  # robosuite's group 0 only collides
            if style in SIMPLIFIED and re.match(SIMPLIFIED[style], body):
                shown = not shown
                geom.matid = -1
                geom.rgba = (0.2, 0.2, 0.2, 1) if re.search("mount|finger", body) else (0.85, 0.85, 0.85, 1)
            geom.group = max(geom.group[0], 1) if shown else 5
        return model

    def render(self, states: Rows, scene: Scene, size: int, camera: View = None) -> Frames:
        return render(self, states, self.camera, camera, Look((size, size), CLIP), partial(self.set_scene, scene=scene))

    def photograph(self, camera: str, states: Rows, scene: Scene, look: Look) -> Frames:
        return render(self, states, self.camera, camera, look, partial(self.set_scene, scene=scene))


@cache
def reference(task: Arm) -> Any:
    """One shared environment, the source of a task's model and of its start distribution."""
    env = suite.make(task.env, task.options, hard_reset=False, seed=0)  # seeded, so that rounding does not vary
    env.reset()
    return env


def _reset_poses(env: Any, rng: np.random.Generator) -> Float[np.ndarray, "body 7"]:
    suite.reseed(env, rng)
    env.reset()
    model = env.sim.model._model
    return np.hstack([model.body_pos, model.body_quat])


@cache
def _model_file(task: Arm) -> str:
    with LOCK:
        xml = reference(task).model.get_xml()
    # robosuite finds its assets by the path from "robosuite/" on, so the folders above stay private.
    return re.sub(r'file="[^"]*/robosuite/', 'file="robosuite/', xml)
