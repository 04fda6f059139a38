"""Stock robosuite behind the same interface: the reference, and the engine for other robots and controllers."""

from typing import Any
from unittest.mock import patch

import mujoco
import numpy as np
from gymnasium.spaces import Box

from dtkit.records.episodes import Scene, Vector
from dtkit.sim import suite
from dtkit.sim.env import Reading, StateEnv

# The paper's inputs: the hand's position and quaternion (xyzw), the fingers, and robosuite 1.5's `object`.
OBSERVATION_KEYS = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos", "object")


def named_observation(env: Any) -> dict[str, np.ndarray]:
    env._update_observables(force=True)  # twice, because relative poses are one update late
    seen = env._get_observations(force_update=True)
    seen["object"] = seen["object-state"]
    return {key: seen[key] for key in OBSERVATION_KEYS if len(seen.get(key, ()))}  # Wipe's tool has no fingers


class StockEnv(StateEnv):
    def __init__(self, task: Any, horizon: int) -> None:
        super().__init__(task, horizon)
        self.env = suite.make(task.env, task.options, hard_reset=False, seed=0)
        self.env.reset()
        self._model = self.env.sim.model._model
        self._built = self._model.body_mass.copy(), self._model.geom_size.copy()
        low, high = (limit.astype(np.float32) for limit in self.env.action_spec)
        if task.is_absolute:  # robosuite gives the limits of a change of pose, whatever the controller takes
            arm = self.env.robots[0].part_controllers["right"].control_dim
            low[:arm], high[:arm] = -np.inf, np.inf
        self.action_space = Box(low, high)
        self.observation_space = Box(-np.inf, np.inf, self.read().observation.shape)

    def sample_start(self) -> tuple[Vector, Scene]:
        return self.task.sample_start(self.np_random, self.env)

    def begin(self, row: Vector) -> None:
        if self.scene:
            self._model.body_mass[:], self._model.geom_size[:] = self._built
            self.task.set_scene(self._model, self.scene)
            mujoco.mj_setConst(self._model, self.env.sim.data._data)
        self.env.reset()
        if self.task.placed:  # a reset places them anew
            self.task.set_scene(self._model, self.scene)
        self.restore(row)
        arm = self.env.robots[0].part_controllers["right"]
        arm.update_initial_joints(self.env.sim.data.qpos[arm.qpos_index])
        arm.reset_goal()

    def restore(self, row: Vector) -> None:
        self.env.sim.set_state_from_flattened(row)
        self.env.sim.forward()
        self.env.robots[0].part_controllers["right"].new_update = True

    def command(self, action: Vector) -> None:
        gripper = self.env.robots[0].gripper["right"]
        gripper.format_action(action[len(action) - gripper.dof :])

    def move(self, action: Vector) -> None:
        with patch.object(self.env, "reward", lambda action: 0.0):  # Wipe pays for a mark once, and `read` must get it
            self.env.step(action)
        self.env.sim.forward()  # robosuite leaves positions one substep behind the state

    def read(self) -> Reading:
        dense = float(self.env.reward(np.zeros(self.env.action_dim)))  # first, since Wipe's wipes the marks
        observation = np.concatenate([*named_observation(self.env).values()], dtype=np.float32)
        return Reading(observation, dense, bool(self.env._check_success()))

    def state(self) -> Vector:
        return self.env.sim.get_state().flatten()

    def close(self) -> None:
        self.env.close()
