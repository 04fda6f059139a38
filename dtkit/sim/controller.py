"""robosuite's default Panda controller (OSC_POSE, 20 Hz), compiled together with MuJoCo's step.

The Python between a control step's 25 substeps is what makes robosuite slow. Here numba calls MuJoCo's
C API directly and without the GIL, so environments run in parallel on threads.
"""

from pathlib import Path
from typing import Any

import llvmlite.binding
import mujoco
import numpy as np
from jaxtyping import Float
from numba import njit, types

from dtkit.records.episodes import Rows, Vector

RATE = 20  # control steps a second
SUBSTEPS = 25
JOINTS = 7
STIFFNESS = 150.0
POSTURE_STIFFNESS = 10.0
MAX_MOVE = 0.05  # metres asked for by an action of 1
MAX_TURN = 0.5  # radians
GRIP_SPEED = 0.2
FINGER_TRAVEL = 0.04

llvmlite.binding.load_library_permanently(str(next(Path(mujoco.__file__).parent.glob("*mujoco.*"))))
_address = types.uintp
_step1: Any = types.ExternalFunction("mj_step1", types.void(_address, _address))
_step2: Any = types.ExternalFunction("mj_step2", types.void(_address, _address))
_full_mass: Any = types.ExternalFunction("mj_fullM", types.void(_address, _address, _address))
_jacobian: Any = types.ExternalFunction("mj_jacSite", types.void(_address, _address, _address, _address, types.intc))

compiled = njit(cache=True, nogil=True, error_model="numpy")


@compiled
def _solve(matrix: Rows, offset: int, size: int, rows: Rows, lower: Rows) -> None:
    """Replace each row by its solution under a diagonal block of `matrix`. LAPACK costs more at this size."""
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[offset + i, offset + j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            lower[i, j] = np.sqrt(max(rest, 1e-12)) if i == j else rest / lower[j, j]
    for row in range(len(rows)):
        for i in range(size):
            for k in range(i):
                rows[row, offset + i] -= lower[i, k] * rows[row, offset + k]
            rows[row, offset + i] /= lower[i, i]
        for i in range(size - 1, -1, -1):
            for k in range(i + 1, size):
                rows[row, offset + i] -= lower[k, i] * rows[row, offset + k]
            rows[row, offset + i] /= lower[i, i]


@compiled
def _turned(axes: Float[np.ndarray, "3 3"], turn: Float[np.ndarray, " 3"]) -> Float[np.ndarray, "3 3"]:
    """Rodrigues' formula, on each column."""
    angle = np.sqrt(turn[0] ** 2 + turn[1] ** 2 + turn[2] ** 2)
    result = axes.copy()
    if angle > 0:
        for i in range(3):
            a, b = (i + 1) % 3, (i + 2) % 3
            for j in range(3):
                along = (turn[0] * axes[0, j] + turn[1] * axes[1, j] + turn[2] * axes[2, j]) * turn[i] / angle**2
                across = (turn[a] * axes[b, j] - turn[b] * axes[a, j]) / angle
                result[i, j] = along + (axes[i, j] - along) * np.cos(angle) + across * np.sin(angle)
    return result


@compiled
def next_grip(grip: float, command: float) -> float:
    """The gripper integrates the sign of its command, from -1 (open) to 1 (shut)."""
    return min(1.0, max(-1.0, grip + GRIP_SPEED * np.sign(command)))


@compiled
def advance(
    model: int,
    data: int,
    site: int,
    views: tuple[Vector, Vector, Vector, Vector, Vector, Vector, Rows],
    posture: Float[np.ndarray, " 7"],
    action: Float[np.ndarray, " 7"],
    grip: float,
) -> None:
    """One control step. It expects `mj_step1` to have run on the current state, and leaves it so."""
    qpos, qvel, bias, packed_mass, ctrl, position, axes = views
    goal, turn = np.empty(3), np.empty(3)
    for i in range(3):
        goal[i], turn[i] = position[i] + MAX_MOVE * action[i], MAX_TURN * action[3 + i]
    goal_axes = _turned(axes, turn)
    ctrl[JOINTS] = FINGER_TRAVEL / 2 * (1 - grip)
    ctrl[JOINTS + 1] = -ctrl[JOINTS]

    mass, jacobian = np.empty((len(qvel), len(qvel))), np.empty((6, len(qvel)))
    response, mobility, lower = np.empty((6, JOINTS)), np.empty((6, 6)), np.empty((JOINTS, JOINTS))
    wrench, leak, settle = np.empty((1, 6)), np.empty((1, 6)), np.empty(JOINTS)
    for _ in range(SUBSTEPS):
        _full_mass(model, mass.ctypes.data, packed_mass.ctypes.data)
        _jacobian(model, data, jacobian.ctypes.data, jacobian[3:].ctypes.data, site)
        for j in range(JOINTS):
            settle[j] = POSTURE_STIFFNESS * (posture[j] - qpos[j]) - 2 * np.sqrt(POSTURE_STIFFNESS) * qvel[j]
        for i in range(3):
            a, b = (i + 1) % 3, (i + 2) % 3
            wrench[0, i], wrench[0, 3 + i] = STIFFNESS * (goal[i] - position[i]), 0.0
            for j in range(3):
                wrench[0, 3 + i] += STIFFNESS / 2 * (axes[a, j] * goal_axes[b, j] - axes[b, j] * goal_axes[a, j])
        leak[:] = 0.0
        for i in range(6):
            for j in range(JOINTS):
                wrench[0, i] -= 2 * np.sqrt(STIFFNESS) * jacobian[i, j] * qvel[j]
                leak[0, i] += jacobian[i, j] * settle[j]
                response[i, j] = jacobian[i, j]

        _solve(mass, 0, JOINTS, response, lower)
        mobility[:] = 0.0  # J M⁻¹ Jᵀ
        for i in range(6):
            for j in range(i + 1):
                for k in range(JOINTS):
                    mobility[i, j] += response[i, k] * jacobian[j, k]
        _solve(mobility, 0, 3, wrench, lower)  # robosuite uncouples position from orientation
        _solve(mobility, 3, 3, wrench, lower)
        _solve(mobility, 0, 6, leak, lower)  # the part of settling that would move the hand

        for j in range(JOINTS):
            ctrl[j] = bias[j]  # MuJoCo clips the torque to the actuator's range
            for i in range(6):
                ctrl[j] += jacobian[i, j] * (wrench[0, i] - leak[0, i])
            for k in range(JOINTS):
                ctrl[j] += mass[j, k] * settle[k]
        _step2(model, data)
        _step1(model, data)
