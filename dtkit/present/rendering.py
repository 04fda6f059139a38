"""Pixels from states. One thread owns the one OpenGL context, so any thread may ask and nothing piles up."""

import atexit
import copy
import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

import mujoco
import numpy as np
from jaxtyping import UInt8

from dtkit.episodes import Episode, Rows
from dtkit.errors import DtkitError
from dtkit.sim import suite
from dtkit.sim.envs import make_env
from dtkit.sim.tasks import Task

Frames = UInt8[np.ndarray, "frame height width 3"]

MAX_SIZE = 1024
# Where the camera looks, and its distance, azimuth and elevation.
VIEWS = {
    "Lift": ((-0.02, 0, 0.92), 0.6, 165, -12),
    "PickPlaceCan": ((0.05, 0.03, 0.9), 1.35, 180, -35),
    "NutAssemblySquare": ((0.04, 0.1, 0.92), 0.85, 215, -28),
}
ARM_VIEW = ((0, 0, 0.9), 1.5, 180, -30)
WALKER_VIEW = ((0, 0, 0.9), 3.0, 90, -8)

_thread = ThreadPoolExecutor(1, thread_name_prefix="dtkit-render")


class NoVideo(DtkitError):
    """This machine or this episode cannot be rendered. Everything else still works."""


@cache
def _open_gl() -> Any:
    backend = os.environ.get("MUJOCO_GL") or {"linux": "egl", "darwin": "cgl"}.get(sys.platform, "glfw")
    try:
        context = importlib.import_module(f"mujoco.{backend}").GLContext(MAX_SIZE, MAX_SIZE)
        context.make_current()
    except Exception as error:  # PyOpenGL fails in many ways when a library is missing
        raise NoVideo(
            f"Video needs OpenGL, and {backend} did not start ({error}). On Debian or Ubuntu: apt install libegl1 "
            "libgl1 libglib2.0-0. With conda: conda install -c conda-forge mesalib libegl libgl libglib."
        ) from error
    atexit.register(setattr, context, "free", lambda: None)  # its thread is gone by then
    return context


def _simplify_base(model: mujoco.MjModel) -> None:
    """Draw what stands still by its collision shapes. Its meshes would take a third of a frame's time."""
    for geom in map(model.geom, range(model.ngeom)):
        body = model.body(geom.bodyid[0]).name
        if body.startswith("fixed_mount") or body == "robot0_link0":
            geom.group, geom.matid = 1 - geom.group.clip(max=1), -1
            geom.rgba = (0.85, 0.85, 0.85, 1) if body == "robot0_link0" else (0.2, 0.2, 0.2, 1)


@lru_cache(maxsize=2)
def _stage(task: Task) -> tuple[mujoco.MjModel, mujoco.MjData, mujoco.MjvScene, mujoco.MjrContext, float]:
    """The task's model with its looks, what draws it, and the seconds in a step."""
    _open_gl()
    if task.is_arm:
        with suite.LOCK:
            env = suite.reference(task)
        model, seconds = copy.copy(env.sim.model._model), env.control_timestep
        _simplify_base(model)
    else:
        core: Any = make_env(task).unwrapped
        model, seconds = core.model, core.dt
        model.geom_size[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE, :2] = 0  # a floor with no edge to run off
        model.mat_texrepeat[:] = 1
        model.mat_texuniform[:] = 1
    # Software OpenGL spends most of its time on these.
    model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
    model.vis.global_.offwidth = model.vis.global_.offheight = MAX_SIZE
    scene, context = mujoco.MjvScene(model, 1000), mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
    scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
    return model, mujoco.MjData(model), scene, context, seconds


def _draw(task: Task, rows: Rows, cube: tuple[float, ...], size: int) -> Frames:
    model, data, scene, context, _ = _stage(task)
    camera, options = mujoco.MjvCamera(), mujoco.MjvOption()
    view = VIEWS.get(task.env, ARM_VIEW) if task.is_arm else WALKER_VIEW
    camera.lookat, camera.distance, camera.azimuth, camera.elevation = np.array(view[0]), *view[1:]
    options.sitegroup[:] = 0
    options.geomgroup[0] = not task.is_arm  # robosuite's collision shapes
    if cube:
        suite.resize_cube(model, cube)
    frames, viewport = np.empty((len(rows), size, size, 3), np.uint8), mujoco.MjrRect(0, 0, size, size)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    for row, frame in zip(rows, frames, strict=True):
        data.qpos[:] = row[1 : 1 + model.nq]
        for place in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
            place(model, data)
        if not task.is_arm:
            camera.lookat[0] = data.xpos[1, 0]  # track the torso
        mujoco.mjv_updateScene(model, data, options, None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
        mujoco.mjr_render(viewport, scene, context)
        mujoco.mjr_readPixels(frame, None, viewport, context)
    return frames[:, ::-1]


def step_seconds(task: Task) -> float:
    return _thread.submit(_stage, task).result()[-1]


def states_of(episode: Episode, task: Task) -> Rows:
    if episode.states is not None:
        return episode.states
    if not task.is_walker or task.options:
        raise NoVideo("This episode has no simulator states, so there is nothing to render.")
    # A walker's observation is its whole state but for the distance travelled, which its speed gives.
    seen = episode.observations
    distance = seen[:, seen.shape[1] // 2].cumsum() * step_seconds(task)
    return np.column_stack([np.zeros(len(seen)), distance, seen])


def render(task: Task, rows: Rows, cube: tuple[float, ...], size: int) -> Frames:
    return _thread.submit(_draw, task, rows, cube, size).result()
