"""Random changes to how a MuJoCo scene looks. Their sizes are the defaults of robosuite's domain randomisation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from dtkit.records.pictures import Look

LIGHT_TURN = 0.35  # radians
INTENSITY = 0.1  # of each colour of each kind of light
TINT = 0.2  # of the way to a random colour
CAMERA_MOVE = 0.01  # metres along each axis
CAMERA_TURN = 0.087  # radians
ZOOM = 5.0  # degrees of the field of view

UNCOLOURED = (0.5, 0.5, 0.5, 1)  # a geom of this colour shows its material's
CHANGED = (
    *("light_dir", "light_ambient", "light_diffuse", "light_specular"),
    *("geom_rgba", "mat_rgba", "cam_pos", "cam_quat", "cam_fovy"),
)


def _turns(rng: np.random.Generator, count: int, most: float) -> Rotation:
    axes = rng.normal(size=(count, 3))
    return Rotation.from_rotvec(axes / np.linalg.norm(axes, axis=1, keepdims=True) * rng.uniform(0, most, (count, 1)))


def _lighting(model: mujoco.MjModel, rng: np.random.Generator) -> None:
    model.light_dir[:] = _turns(rng, model.nlight, LIGHT_TURN).apply(model.light_dir)
    for light in (model.light_ambient, model.light_diffuse, model.light_specular):
        light += rng.uniform(-INTENSITY, INTENSITY, light.shape)


def _colours(model: mujoco.MjModel, rng: np.random.Generator) -> None:
    """A material's colour tints its texture."""
    has_own = (model.geom_matid < 0) | (model.geom_rgba != UNCOLOURED).any(1)
    for rgba, shares in ((model.geom_rgba, TINT * has_own[:, None]), (model.mat_rgba, TINT)):
        rgba[:, :3] += shares * (rng.random((len(rgba), 3)) - rgba[:, :3])


def _cameras(model: mujoco.MjModel, rng: np.random.Generator) -> None:
    model.cam_pos += rng.uniform(-CAMERA_MOVE, CAMERA_MOVE, model.cam_pos.shape)
    turned = Rotation.from_quat(np.roll(model.cam_quat, -1, 1)) * _turns(rng, model.ncam, CAMERA_TURN)
    model.cam_quat[:] = np.roll(turned.as_quat(), 1, 1)
    model.cam_fovy += rng.uniform(-ZOOM, ZOOM, model.ncam)


SHIFTING: dict[str, Callable[[mujoco.MjModel, np.random.Generator], None]] = {
    "lighting": _lighting,
    "colours": _colours,
    "cameras": _cameras,
}


@contextmanager
def shifted(model: mujoco.MjModel, look: Look) -> Iterator[None]:
    """Each kind has random numbers of its own, so it is the same alone as with the others."""
    before = {name: getattr(model, name).copy() for name in CHANGED if look.shifts}
    try:
        for index, (kind, shift) in enumerate(SHIFTING.items()):
            if kind in look.shifts:
                shift(model, np.random.default_rng([look.seed, index]))
        yield
    finally:
        for name, values in before.items():
            getattr(model, name)[:] = values
