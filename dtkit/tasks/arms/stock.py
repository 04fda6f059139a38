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
    prefixes = [robot.robot_model.naming_prefix + f"{arm}_" * (len(robot.arms) > 1) for robot, arm in suite.arms(env)]
    first, *others = ([key.replace("robot0_", prefix) for key in OBSERVATION_KEYS] for prefix in prefixes)
    keys = dict.fromkeys(sum(others, first))
    return {key: seen[key] for key in keys if len(seen.get(key, ()))}  # Wipe's tool has no fingers


def action_slices(env: Any, suffix: str = "") -> list[slice]:
    """Where each arm's part of an action lies or, with `_gripper`, each gripper's."""
    starts = dict(zip(env.robots, np.cumsum([0, *(robot.action_dim for robot in env.robots)]).tolist(), strict=False))
    places = [(robot, robot._action_split_indexes.get(arm + suffix, (0, 0))) for robot, arm in suite.arms(env)]
    return [slice(starts[robot] + start, starts[robot] + stop) for robot, (start, stop) in places]


class StockEnv(StateEnv):
    def __init__(self, task: Any, horizon: int) -> None:
        super().__init__(task, horizon)
        self.env = suite.make(task.env, task.options, hard_reset=False, seed=0)
        self.env.reset()
        self._model = self.env.sim.model._model
        self._built = self._model.body_mass.copy(), self._model.geom_size.copy()
        low, high = (limit.astype(np.float32) for limit in self.env.action_spec)
        if task.is_absolute:  # robosuite gives the limits of a change of pose, whatever the controller takes
            for arm in action_slices(self.env):
                low[arm], high[arm] = -np.inf, np.inf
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
        for controller in self._controllers():
            controller.update_initial_joints(self.env.sim.data.qpos[controller.qpos_index])
            controller.reset_goal()

    def _controllers(self) -> list[Any]:
        return [robot.part_controllers[arm] for robot, arm in suite.arms(self.env)]

    def restore(self, row: Vector) -> None:
        self.env.sim.set_state_from_flattened(row)
        self.env.sim.forward()
        for controller in self._controllers():
            controller.new_update = True

    def command(self, action: Vector) -> None:
        for (robot, arm), part in zip(suite.arms(self.env), action_slices(self.env, "_gripper"), strict=True):
            robot.gripper[arm].format_action(action[part])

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
