"""Stock robosuite: importing it quietly and building its environments."""

import copy
import logging
import os
import sys
import threading
from functools import cache
from types import ModuleType
from typing import Any
from unittest.mock import patch

import mujoco
import numpy as np

from dtkit.errors import DtkitError
from dtkit.sim.tasks import Task

OBSERVATION_KEYS = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos", "object")
CUBE_SIZES = (0.020, 0.022)
LOCK = threading.RLock()  # guards the environments that `reference` shares


@cache
def robosuite() -> ModuleType:
    try:
        import cv2  # noqa: F401
    except ImportError:
        # OpenCV needs libGL, and robosuite uses it only for a viewer that dtkit never opens.
        sys.modules["cv2"] = ModuleType("cv2")
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with patch.dict(os.environ):  # the import overwrites MUJOCO_GL
            import robosuite
    finally:
        logging.disable(before)
    logging.getLogger("robosuite_logs").setLevel(logging.ERROR)
    return robosuite


def make(task: Task, **overrides: Any) -> Any:
    settings = {"robots": "Panda", **copy.deepcopy(task.options), "reward_shaping": True, "ignore_done": True}
    suite = robosuite()
    try:
        return suite.make(task.env, **settings | overrides, has_offscreen_renderer=False, use_camera_obs=False)
    except Exception as error:  # robosuite refuses with bare exceptions and assertions
        raise DtkitError(
            f"robosuite {suite.__version__} cannot build {task.env} with {task.options}: {error}"
        ) from error


@cache
def reference(task: Task) -> Any:
    """One shared environment, the source of a task's model and of its start distribution."""
    env = make(task, hard_reset=False, seed=0)  # its cube is rescaled for each episode, and rounding must not vary
    env.reset()
    return env


def reseed(env: Any, rng: np.random.Generator) -> None:
    # The samplers hold the generator that the environment was built with, so it is changed in place.
    env.rng.bit_generator.state = np.random.default_rng(rng.integers(2**63)).bit_generator.state


def resize_cube(model: mujoco.MjModel, half_sizes: tuple[float, ...]) -> None:
    """Do in microseconds what robosuite does by recompiling. Call `mj_setConst` before stepping."""
    size = np.array(half_sizes)
    body = model.body("cube_main")
    body.mass[:] *= size.prod() / model.geom("cube_g0").size.prod()
    body.inertia[:] = body.mass / 3 * (size @ size - size**2)
    geoms = model.geom_bodyid == body.id
    model.geom_size[geoms] = model.geom_aabb[geoms, 3:] = size
    model.geom_rbound[geoms] = np.linalg.norm(size)
    first = model.body_bvhadr[body.id]
    model.bvh_aabb[first : first + model.body_bvhnum[body.id], 3:] = size
