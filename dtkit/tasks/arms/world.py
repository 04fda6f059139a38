"""robosuite's model of a task, cut down to what physics needs, and its start states."""

from dataclasses import dataclass
from functools import cache
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np
from jaxtyping import Int
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from dtkit.records.episodes import Rows, Scene, Vector
from dtkit.sim import suite
from dtkit.sim.controller import SUBSTEPS
from dtkit.tasks.arms.arm import LOCK, reference

HAND_SITE = "gripper0_right_grip_site"
FALL_STEPS = 60


@dataclass(frozen=True)
class World:
    """A state row keeps robosuite's layout, so it has columns for parked objects that `model` leaves out."""

    task: Any  # a PandaTask
    model: mujoco.MjModel
    # robosuite parks unused objects 10 m up, and its reward for lifting goes by the highest object of all.
    # Their fall is the same in every episode, so it is simulated once. The first row has the arm at rest.
    fall: Rows
    heights: Int[np.ndarray, " parked"]  # where the parked objects' heights lie in a row
    qpos: Int[np.ndarray, " nq"]  # where the model's qpos lies in a row
    qvel: Int[np.ndarray, " nv"]

    def start(self, rng: np.random.Generator) -> tuple[Vector, Scene]:
        """Sample a state row and a scene as robosuite's hard reset does, with its own placement sampler."""
        with LOCK:
            env = reference(self.task)
            suite.reseed(env, rng)
            position, rotation, _ = env.placement_initializer.sample()[self.task.item]
        row = self.fall[0].copy()
        row[self.qpos[:7]] += env.robots[0].initialization_noise["magnitude"] * rng.standard_normal(7)
        position = np.array(position)
        scene = self.task.settle_start(rng, env, position)
        row[self.qpos[9:]] = [*position, *rotation]
        return row, scene


def _keep_hull(mesh: ElementTree.Element, full: mujoco.MjModel) -> None:
    """Only a mesh's convex hull collides. One link's other faces are most of the model, which each scene copies."""
    index = full.mesh(mesh.attrib["name"]).id
    centred = full.mesh_vert[full.mesh_vertadr[index] :][: full.mesh_vertnum[index]]
    points = Rotation.from_quat(np.roll(full.mesh_quat[index], -1)).apply(centred) + full.mesh_pos[index]
    mesh.attrib = {"name": mesh.attrib["name"], "vertex": " ".join(map(str, points[ConvexHull(points).vertices].flat))}


def _physics_only(env: Any, task: Any) -> mujoco.MjModel:
    root = ElementTree.fromstring(env.model.get_xml())
    unused = {thing.root_body for thing in env.model.mujoco_objects if thing.name != task.item}
    for parent in list(root.iter()):
        for child in list(parent):
            name = child.get("name")
            if (
                child.tag in ("camera", "light", "texture", "material", "sensor", "size")
                or (child.tag == "body" and name in unused)
                or (child.tag == "site" and name not in (HAND_SITE, task.handle))
                # Group 0 gives a body its inertia, even where it does not collide.
                or (child.tag == "geom" and child.get("group") == "1" and child.get("conaffinity") == "0")
            ):
                parent.remove(child)
            child.attrib.pop("material", None)
    meshes = {geom.get("mesh") for geom in root.iter("geom")}
    for assets in root.iter("asset"):
        assets[:] = [mesh for mesh in assets if mesh.get("name") in meshes]
    # MuJoCo's default is 14 MB an env, whose pages the allocator would slowly come to hold.
    ElementTree.SubElement(root, "size", memory="1M")
    for mesh in root.iterfind("asset/mesh[@name='robot0_link1']"):
        _keep_hull(mesh, env.sim.model._model)
    return mujoco.MjModel.from_xml_string(ElementTree.tostring(root, encoding="unicode"))


@cache
def world(task: Any) -> World:
    with LOCK:
        env = reference(task)
    full, robot = env.sim.model._model, env.robots[0]
    joint = full.joint(f"{task.item}_joint0")
    data = mujoco.MjData(full)
    data.qpos[:9] = [*robot.init_qpos, *robot.gripper["right"].init_qpos]
    for address in full.jnt_qposadr[9:]:
        data.qpos[address : address + 7] = [-10 if address == joint.qposadr else 10, 10, 10, 1, 0, 0, 0]
    parked = np.setdiff1d(full.jnt_qposadr[9:], joint.qposadr)
    fall = [np.r_[data.time, data.qpos, data.qvel]]
    for _ in range(FALL_STEPS if len(parked) else 0):
        mujoco.mj_step(full, data, SUBSTEPS)
        fall.append(np.r_[data.time, data.qpos, data.qvel])
    qpos = 1 + np.r_[:9, joint.qposadr + np.arange(7)]
    qvel = 1 + full.nq + np.r_[:9, joint.dofadr + np.arange(6)]
    return World(task, _physics_only(env, task), np.array(fall), 3 + parked, qpos, qvel)
