"""Lift, Can and Square on the compiled controller."""

import copy

import mujoco
import numpy as np
from gymnasium.spaces import Box

from dtkit.episodes import Vector
from dtkit.sim import controller, sensing, suite, worlds
from dtkit.sim.base import ArmEnv, Reading
from dtkit.sim.tasks import Task


class CompiledEnv(ArmEnv):
    def __init__(self, task: Task, horizon: int) -> None:
        super().__init__(task, horizon)
        self.world = worlds.world(task)
        self.model = model = copy.copy(self.world.model) if task.name == "lift" else self.world.model
        self.data = data = mujoco.MjData(model)
        item, hand = data.body(f"{worlds.ITEMS[task.name]}_main"), data.site(worlds.HAND_SITE)
        self._site, self._hand, self._item, self._item_quat = hand.id, hand.xpos, item.xpos, item.xquat
        self._hand_quat = data.body("robot0_right_hand").xquat
        self._handle = data.site(worlds.HANDLE_SITE).xpos if task.name == "square" else item.xpos
        self._item_geoms = set(np.flatnonzero(model.geom_bodyid == item.id).tolist())
        self._pads = {model.geom(f"gripper0_right_finger{side}_pad_collision").id for side in (1, 2)}
        self._views = (data.qpos, data.qvel, data.qfrc_bias, data.qM, data.ctrl, hand.xpos, hand.xmat.reshape(3, 3))
        self.begin(self.world.fall[0])
        self.action_space = Box(-1, 1, (7,))
        self.observation_space = Box(-np.inf, np.inf, self.read()[0].shape)

    def draw_start(self) -> tuple[Vector, tuple[float, ...]]:
        return self.world.start(self.np_random)

    def begin(self, row: Vector) -> None:
        if self.scene:
            # From the same mass each time, so that rounding does not depend on earlier episodes.
            self.model.body_mass[:], self.model.geom_size[:] = self.world.model.body_mass, self.world.model.geom_size
            suite.resize_cube(self.model, self.scene)
            mujoco.mj_setConst(self.model, self.data)
        mujoco.mj_resetData(self.model, self.data)
        self.restore(row)
        self._posture, self._grip = self.data.qpos[:7].copy(), 0.0

    def restore(self, row: Vector) -> None:
        self._row = row
        self.data.time, self.data.qpos[:], self.data.qvel[:] = row[0], row[self.world.qpos], row[self.world.qvel]
        mujoco.mj_step1(self.model, self.data)

    def command_gripper(self, action: Vector) -> None:
        self._grip = controller.next_grip(self._grip, float(action[6]))

    def move(self, action: Vector) -> None:
        self.command_gripper(action)
        addresses = self.model._address, self.data._address
        controller.advance(*addresses, self._site, self._views, self._posture, action.clip(-1, 1), self._grip)
        fall = self.world.fall
        self._row = fall[min(round(self.data.time * controller.RATE), len(fall) - 1)]

    def read(self) -> Reading:
        hand, item = self._hand.tolist(), self._item.tolist()
        (hand_w, *hand_xyz), (item_w, *item_xyz) = self._hand_quat.tolist(), self._item_quat.tolist()
        robot = [*hand, *hand_xyz, hand_w, *self.data.qpos[7:9].tolist()]
        pairs = self.data.contact.geom.tolist()
        touching = {geom for pair in pairs if not self._item_geoms.isdisjoint(pair) for geom in pair}
        held = max([item[2], *self._row[self.world.heights].tolist()]) if self._pads <= touching else None
        reward, success = sensing.SCORES[self.task.name](hand, item, self._handle.tolist(), held)
        observation = sensing.observe(self.task.name, robot, [*item, *item_xyz, item_w])
        return np.array(observation, dtype=np.float32), reward, success

    def state(self) -> Vector:
        row = self._row.copy()
        row[0], row[self.world.qpos], row[self.world.qvel] = self.data.time, self.data.qpos, self.data.qvel
        return row
