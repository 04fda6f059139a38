"""A Panda task on the compiled controller."""

import copy
from functools import cached_property
from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box

from dtkit.records.episodes import Scene, Vector
from dtkit.sim import controller
from dtkit.sim.env import Reading, StateEnv
from dtkit.tasks.arms.world import HAND_SITE, world


class CompiledEnv(StateEnv):
    def __init__(self, task: Any, horizon: int) -> None:
        super().__init__(task, horizon)
        self.world = world(task)
        self.model = model = self.world.model
        self.data = data = mujoco.MjData(model)

        # Views into `data`, looked up once.
        item = data.body(f"{task.item}_main")
        hand = data.site(HAND_SITE)
        self._site = hand.id
        self._hand, self._hand_quat = hand.xpos, data.body("robot0_right_hand").xquat
        self._item, self._item_quat = item.xpos, item.xquat
        self._handle = data.site(task.handle).xpos if task.handle else item.xpos
        self._views = (data.qpos, data.qvel, data.qfrc_bias, data.qM, data.ctrl, hand.xpos, hand.xmat.reshape(3, 3))
        self._item_geoms = set(np.flatnonzero(model.geom_bodyid == item.id).tolist())
        self._pads = {model.geom(f"gripper0_right_finger{side}_pad_collision").id for side in (1, 2)}

        self.begin(self.world.fall[0])
        self.action_space = Box(-1, 1, (7,))
        self.observation_space = Box(-np.inf, np.inf, self.read().observation.shape)

    @cached_property
    def _own_model(self) -> mujoco.MjModel:
        """Environments share one model until a scene changes it."""
        return copy.copy(self.world.model)

    def sample_start(self) -> tuple[Vector, Scene]:
        return self.world.start(self.np_random)

    def begin(self, row: Vector) -> None:
        if self.scene:
            self.model = self._own_model
            # From the same mass each time, so that rounding does not depend on earlier episodes.
            self.model.body_mass[:] = self.world.model.body_mass
            self.model.geom_size[:] = self.world.model.geom_size
            self.task.set_scene(self.model, self.scene)
            mujoco.mj_setConst(self.model, self.data)
        mujoco.mj_resetData(self.model, self.data)
        self.restore(row)
        self._posture = self.data.qpos[:7].copy()
        self._grip = 0.0

    def restore(self, row: Vector) -> None:
        self._row = row
        self.data.time = row[0]
        self.data.qpos[:] = row[self.world.qpos]
        self.data.qvel[:] = row[self.world.qvel]
        mujoco.mj_step1(self.model, self.data)

    def command(self, action: Vector) -> None:
        self._grip = controller.next_grip(self._grip, float(action[6]))

    def move(self, action: Vector) -> None:
        self.command(action)
        addresses = self.model._address, self.data._address
        controller.advance(*addresses, self._site, self._views, self._posture, action.clip(-1, 1), self._grip)
        fall = self.world.fall
        self._row = fall[min(round(self.data.time * controller.RATE), len(fall) - 1)]

    def _grasping(self) -> bool:
        pairs = self.data.contact.geom.tolist()
        touching = {geom for pair in pairs if not self._item_geoms.isdisjoint(pair) for geom in pair}
        return self._pads <= touching

    def read(self) -> Reading:
        hand, item = self._hand.tolist(), self._item.tolist()
        hand_w, *hand_xyz = self._hand_quat.tolist()
        item_w, *item_xyz = self._item_quat.tolist()
        robot = [*hand, *hand_xyz, hand_w, *self.data.qpos[7:9].tolist()]
        observation = self.task.observe(robot, [*item, *item_xyz, item_w])
        held = max([item[2], *self._row[self.world.heights].tolist()]) if self._grasping() else None
        dense, success = self.task.score(hand, item, self._handle.tolist(), held)
        return Reading(np.array(observation, dtype=np.float32), dense, success)

    def state(self) -> Vector:
        row = self._row.copy()
        row[0] = self.data.time
        row[self.world.qpos] = self.data.qpos
        row[self.world.qvel] = self.data.qvel
        return row
