"""Stock robosuite behind the same interface: the reference, and the engine for other robots and controllers."""

from unittest.mock import patch

import mujoco
import numpy as np
from gymnasium.spaces import Box

from dtkit.episodes import Scene, Vector
from dtkit.sim import suite
from dtkit.sim.env import Reading, StateEnv
from dtkit.tasks.arms.arm import Arm, named_observation
from dtkit.tasks.arms.panda import COMPILED, PandaTask


class StockEnv(StateEnv):
    def __init__(self, task: Arm, horizon: int) -> None:
        super().__init__(task, horizon)
        self.env = suite.make(task.env, task.options, hard_reset=False, seed=0)
        self.env.reset()
        self._model = self.env.sim.model._model
        self._built = self._model.body_mass.copy(), self._model.geom_size.copy()
        self.action_space = Box(*(limit.astype(np.float32) for limit in self.env.action_spec))
        self.observation_space = Box(-np.inf, np.inf, self.read().observation.shape)

    def sample_start(self) -> tuple[Vector, Scene]:
        if isinstance(self.task, PandaTask) and COMPILED in self.task.engines:  # a seed starts alike on both engines
            from dtkit.tasks.arms.world import world

            return world(self.task).start(self.np_random)
        scene = self.task.sample_scene(self.np_random, self.env)
        return self.state(), scene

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
