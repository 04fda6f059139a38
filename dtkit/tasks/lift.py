"""Lift: pick a cube up from the table. Its scene is the cube's half-sizes, which differ between episodes."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar

import mujoco
import numpy as np

from dtkit.records.episodes import Scene, Vector
from dtkit.sim.rendering import Camera
from dtkit.support.errors import DtkitError
from dtkit.tasks.arms.panda import Held, PandaTask, Point, nearness

CUBE_SIZES = (0.020, 0.022)


@dataclass(frozen=True)
class Lift(PandaTask):
    name: str = "lift"
    env: str = "Lift"

    activity = "lift a cube"
    item = "cube"
    camera = Camera((-0.02, 0, 0.92), 0.6, 165, -12)
    unscaled_reward = 2.25
    object_parts: ClassVar = {"item_pos": ("position", 3), "item_quat": "quaternion", "item_from_hand": 3}
    pose = slice(9, 16)
    offset = slice(16, 19)
    old_layout = (pose, offset, -1)

    def observe(self, robot: Point, pose: Point) -> list[float]:
        """The robot, the cube's pose, and its offset from the hand."""
        return [*robot, *pose, pose[0] - robot[0], pose[1] - robot[1], pose[2] - robot[2]]

    def score(self, hand: Point, item: Point, handle: Point, held: Held) -> tuple[float, bool]:
        if item[2] > 0.84:
            return 1.0, True
        grasping = 0.0 if held is None else 0.25
        return (nearness(hand, handle) + grasping) / self.unscaled_reward, False

    def in_use(self, model_file: str, state: Vector) -> bool:
        return '"cube_main"' in model_file

    def sample_start(self, rng: np.random.Generator, env: Any) -> tuple[Vector, Scene]:
        if not self.options:
            return super().sample_start(rng, env)
        env.cube.size = rng.uniform(*CUBE_SIZES, 3)  # the sampler rests the cube on the table by this
        row, _ = super().sample_start(rng, env)
        return row, tuple(env.cube.size.tolist())

    def settle_start(self, rng: np.random.Generator, env: Any, position: Vector) -> Scene:
        size = rng.uniform(*CUBE_SIZES, 3)
        position[2] = env.table_offset[2] + env.placement_initializer.z_offset + size[2]
        return tuple(size.tolist())

    def set_scene(self, model: mujoco.MjModel, scene: Scene) -> None:
        """Do in microseconds what robosuite does by recompiling."""
        if not scene:
            return
        size = np.array(scene)
        body = model.body("cube_main")
        body.mass[:] *= size.prod() / model.geom("cube_g0").size.prod()
        body.inertia[:] = body.mass / 3 * (size @ size - size**2)
        geoms = model.geom_bodyid == body.id
        model.geom_size[geoms] = model.geom_aabb[geoms, 3:] = size
        model.geom_rbound[geoms] = np.linalg.norm(size)
        first = model.body_bvhadr[body.id]
        model.bvh_aabb[first : first + model.body_bvhnum[body.id], 3:] = size

    def read_scene(self, model_file: str, where: str) -> Scene:
        cube = re.search(r"<geom [^<>]{0,999}name=\"cube_g0\"[^<>]*", model_file)
        size = cube and re.search(r' size="([^"]*)"', cube[0])
        if not size:
            return (sum(CUBE_SIZES) / 2,) * 3
        scene = tuple(map(float, size[1].split()))
        if len(scene) != 3 or not all(0 < half < 1 for half in scene):
            raise DtkitError(f"{where}: its cube has the size {scene}. Repair `model_file`, or drop it.")
        return scene

    def model_file(self, scene: Scene) -> str:
        xml = super().model_file(())
        size = " ".join(map(str, scene))
        return re.sub(r'size="[^"]*"(?=[^<>]*name="cube_g0)', f'size="{size}"', xml) if scene else xml
