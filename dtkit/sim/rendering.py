"""Pixels from MuJoCo's states. One thread owns the one OpenGL context, so any thread may ask."""

import atexit
import importlib
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol

import mujoco
import numpy as np
from jaxtyping import Float

from dtkit.records.pictures import Frames, Look
from dtkit.sim.shifts import shifted
from dtkit.support.errors import NoVideo, check_choice

MAX_SIZE = 1024
CLIP = "clip"  # the style of video for people

Stage = tuple[mujoco.MjModel, mujoco.MjData, mujoco.MjvScene, mujoco.MjrContext]

_thread = ThreadPoolExecutor(1, thread_name_prefix="dtkit-render")


class Scenery(Protocol):
    def visible_model(self, style: str) -> mujoco.MjModel: ...

    def __hash__(self) -> int: ...


class Camera(NamedTuple):
    lookat: tuple[float, float, float]
    distance: float
    azimuth: float
    elevation: float
    follows: bool = False  # the first body, along x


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


@lru_cache(maxsize=4)
def _stage(scenery: Scenery, style: str) -> Stage:
    _open_gl()
    model = scenery.visible_model(style)
    model.vis.global_.offwidth = model.vis.global_.offheight = MAX_SIZE
    scene = mujoco.MjvScene(model, 1000)
    if style != "robosuite":  # software OpenGL spends most of its time on these
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
    context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
    return model, mujoco.MjData(model), scene, context


def _view(model: mujoco.MjModel, usual: Camera, chosen: str | Mapping[str, float] | None) -> mujoco.MjvCamera:
    view = mujoco.MjvCamera()
    if isinstance(chosen, Mapping | None):
        for name in chosen or ():
            check_choice("setting of a camera", name, Camera._fields[:-1])
        view.lookat[:], view.distance, view.azimuth, view.elevation, _ = usual._replace(**chosen or {})  # type: ignore[arg-type]
    else:
        check_choice("camera", chosen, [model.camera(index).name for index in range(model.ncam)])
        view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera(chosen).id
    return view


def render(
    scenery: Scenery,
    states: Float[np.ndarray, "frame state"],
    usual: Camera,
    chosen: str | Mapping[str, float] | None,
    look: Look,
    prepare: Callable[[mujoco.MjModel], None] | None = None,
) -> Frames:
    """A state is a row of time, qpos and qvel. The model is kept for each `scenery`, and `prepare` may edit it.

    A sketch draws each mesh that collides as its convex hull.
    """

    def draw() -> Frames:
        model, data, scene, context = _stage(scenery, look.style)
        if prepare:
            prepare(model)
        view, options = _view(model, usual, chosen), mujoco.MjvOption()
        options.sitegroup[:] = 0
        options.flags[mujoco.mjtVisFlag.mjVIS_CONVEXHULL] = look.style == "sketch"
        frames = np.empty((len(states), *look.shape, 3), np.uint8)
        viewport = mujoco.MjrRect(0, 0, *look.shape[::-1])
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        with shifted(model, look):
            for row, frame in zip(states, frames, strict=True):
                data.qpos[:] = row[1 : 1 + model.nq]
                for place in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
                    place(model, data)
                if usual.follows:
                    view.lookat[0] = data.xpos[1, 0]
                mujoco.mjv_updateScene(model, data, options, None, view, mujoco.mjtCatBit.mjCAT_ALL, scene)
                mujoco.mjr_render(viewport, scene, context)
                mujoco.mjr_readPixels(frame, None, viewport, context)
        return frames[:, ::-1]

    return _thread.submit(draw).result()
