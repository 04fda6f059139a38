"""Stock robosuite behind the same interface: the reference, and the engine for other robots and controllers."""

import mujoco
import numpy as np
from gymnasium.spaces import Box

from dtkit.episodes import Vector
from dtkit.sim import suite, worlds
from dtkit.sim.base import ArmEnv, Reading
from dtkit.sim.tasks import Task


class StockEnv(ArmEnv):
    def __init__(self, task: Task, horizon: int) -> None:
        super().__init__(task, horizon)
        self.env = suite.make(task, hard_reset=False, seed=0)
        self.env.reset()
        self._model = model = self.env.sim.model._model
        self._built = model.body_mass.copy(), model.geom_size.copy()
        self.action_space = Box(*(limit.astype(np.float32) for limit in self.env.action_spec))
        self.observation_space = Box(-np.inf, np.inf, self.read()[0].shape)

    def draw_start(self) -> tuple[Vector, tuple[float, ...]]:
        if self.task.engine == "compiled":  # the same seed starts alike on both engines
            return worlds.world(self.task).start(self.np_random)
        scene = tuple(self.np_random.uniform(*suite.CUBE_SIZES, 3).tolist()) if self.task.env == "Lift" else ()
        if scene:
            self.env.cube.size = np.array(scene)  # the sampler rests the cube on the table by this
        suite.reseed(self.env, self.np_random)
        self.env.reset()
        return self.state(), scene

    def begin(self, row: Vector) -> None:
        if self.scene:
            self._model.body_mass[:], self._model.geom_size[:] = self._built
            suite.resize_cube(self._model, self.scene)
            mujoco.mj_setConst(self._model, self.env.sim.data._data)
        self.env.reset()
        self.restore(row)
        arm = self.env.robots[0].part_controllers["right"]
        arm.update_initial_joints(self.env.sim.data.qpos[arm.qpos_index])
        arm.reset_goal()

    def restore(self, row: Vector) -> None:
        self.env.sim.set_state_from_flattened(row)
        self.env.sim.forward()
        self.env.robots[0].part_controllers["right"].new_update = True

    def command_gripper(self, action: Vector) -> None:
        gripper = self.env.robots[0].gripper["right"]
        gripper.format_action(action[len(action) - gripper.dof :])

    def move(self, action: Vector) -> None:
        self.env.step(action)
        self.env.sim.forward()  # robosuite leaves positions one substep behind the state

    def read(self) -> Reading:
        self.env._update_observables(force=True)  # twice, because relative poses are one update late
        seen = self.env._get_observations(force_update=True)
        parts = [seen["object-state" if key == "object" else key] for key in suite.OBSERVATION_KEYS]
        return np.concatenate(parts).astype(np.float32), float(self.env.reward(None)), bool(self.env._check_success())

    def state(self) -> Vector:
        return self.env.sim.get_state().flatten()

    def close(self) -> None:
        self.env.close()
