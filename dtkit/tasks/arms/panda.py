"""The arm tasks that run compiled: one item, and the Panda with its default controller.

Each gives its observation, dense reward and success as formulas, which tests hold to robosuite's.
They use plain floats, since numpy is slower on so few numbers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dtkit.records.columns import Columns
from dtkit.records.episodes import Episode, Rows, Scene, Vector
from dtkit.sim.env import StateEnv
from dtkit.support.errors import DtkitError
from dtkit.tasks.arms.arm import STOCK, Arm
from dtkit.tasks.arms.stock import OBSERVATION_KEYS
from dtkit.tasks.task import Engine

if TYPE_CHECKING:
    from torch import Tensor

Point = Sequence[float]
Held = float | None  # the height of the highest object, while the item is grasped

COMPILED = Engine("compiled", threads=True)
HAND, HAND_QUAT, FINGERS = slice(0, 3), slice(3, 7), slice(7, 9)
REACHED, LIFTED, ARRIVED = 0.04, 0.01, 0.08  # metres: hand from handle, item above its rest, item from goal
ELBOW = 4  # its place in a state row. It bends one way only, unlike those of the other arms.


def multiply(p: Point, q: Point) -> list[float]:
    """Of quaternions, xyzw."""
    return [
        p[3] * q[0] + p[0] * q[3] + p[1] * q[2] - p[2] * q[1],
        p[3] * q[1] + p[1] * q[3] + p[2] * q[0] - p[0] * q[2],
        p[3] * q[2] + p[2] * q[3] + p[0] * q[1] - p[1] * q[0],
        p[3] * q[3] - p[0] * q[0] - p[1] * q[1] - p[2] * q[2],
    ]


def nearness(a: Point, b: Point) -> float:
    return 1 - math.tanh(10 * math.dist(a, b))


def carrying(held: Held, wanted: float) -> float:
    """robosuite's reward for grasping, and for lifting to the `wanted` height."""
    return 0.0 if held is None else 0.5 - 0.15 * math.tanh(15 * max(wanted - held, 0))


@dataclass(frozen=True)
class PandaTask(Arm):
    """With `options`, such as another robot, it runs on stock robosuite like any other arm task."""

    scoring = Arm.scoring._replace(reward_limits=(0, 1))
    placed: ClassVar[dict[str, int]] = {}  # type: ignore[misc]
    item: ClassVar[str]  # robosuite's name for the object to move
    handle: ClassVar[str | None] = None  # the site to reach for, if that is not the item's centre
    goal: ClassVar[tuple[float, float] | None] = None  # the x and y to take the item to
    object_parts: ClassVar[dict[str, Any]] = {
        "item_from_hand": "local position",
        "item_quat_from_hand": "local quaternion",
        "item_pos": ("position", 3),
        "item_quat": "quaternion",
    }
    symmetry: ClassVar[dict[str, Any]] = {}  # its frame and mirror, as in `columns=`
    # Where an observation has the item's pose in the world, and its place from the hand.
    pose: ClassVar[slice] = slice(16, 23)
    offset: ClassVar[slice] = slice(9, 12)
    # Where robosuite had them before 1.5, and the offset's sign there.
    old_layout: ClassVar[tuple[slice, slice, int]] = (slice(9, 16), slice(16, 19), 1)

    def score(self, hand: Point, item: Point, handle: Point, held: Held) -> tuple[float, bool]:
        """The dense reward, which is 1 on success and less otherwise, and success."""
        raise NotImplementedError

    def in_use(self, model_file: str, state: Vector) -> bool:
        """Whether a recording without `env_args` is of this task."""
        raise NotImplementedError

    def observe(self, robot: Point, pose: Point) -> list[float]:
        """The robot, then the item's pose in the hand's frame, then in the world's."""
        offset = [pose[0] - robot[0], pose[1] - robot[1], pose[2] - robot[2], 0.0]
        inverse = [-robot[3], -robot[4], -robot[5], robot[6]]
        position = multiply(multiply(inverse, offset), robot[HAND_QUAT])[:3]
        rotation = multiply(inverse, pose[3:])
        sign = 1 - 2 * (rotation[3] < 0)  # with no branch, so that tensors can pass through it too
        return [*robot, *position, *(sign * part for part in rotation), *pose]

    def handle_at(self, pose: Point) -> Point:
        return pose[:3]

    def settle_start(self, rng: np.random.Generator, env: Any, position: Vector) -> Scene:
        """Sample a scene for the compiled engine, and change the item's `position` to suit it."""
        return ()

    def sample_start(self, rng: np.random.Generator, env: Any) -> tuple[Vector, Scene]:
        if self.options:
            return super().sample_start(rng, env)
        from dtkit.tasks.arms.world import world

        return world(self).start(rng)  # so that a seed starts alike on both engines

    @cached_property
    def columns(self) -> Columns:
        items = Columns.declare({"observation": {"object": self.object_parts}})
        if self.options:
            return super().columns | items
        robot = {
            "robot0_eef_pos": ("position", 3),
            "robot0_eef_quat": "quaternion",
            "robot0_gripper_qpos": ("scalar", 2),
        }
        return Columns.declare({"observation": robot, "action": self._action_parts(7)} | self.symmetry) | items

    @property
    def engines(self) -> tuple[Engine, ...]:
        return (STOCK,) if self.options else (COMPILED, STOCK)

    def build(self, engine: Engine, horizon: int) -> StateEnv:
        if engine != COMPILED:
            return super().build(engine, horizon)
        from dtkit.tasks.arms.compiled import CompiledEnv  # numba takes a second to import

        return CompiledEnv(self, horizon)

    def limit(self, actions: Rows) -> Rows:
        return super().limit(actions) if self.options else actions.clip(-1, 1)

    def stages(self, episode: Episode) -> dict[str, bool]:
        seen = episode.observations
        if episode.states is not None:  # its observations may be a choice of keys
            with self.build(self.engines[0], self.horizon) as env:
                seen = env.rebuild(episode.states, episode.actions, episode.scene).observations
        poses = seen[:, -dict(self.columns.layout)["object"] :][:, self.pose.start - 9 : self.pose.stop - 9]
        handles = np.array([self.handle_at(pose) for pose in poses.tolist()])
        is_at_hand = np.linalg.norm(seen[:, HAND] - handles, axis=1) < REACHED
        rest = poses[: max(is_at_hand.argmax(), 1), 2].min()  # an item may start in the air
        is_carried = is_at_hand & (poses[:, 2] > rest + LIFTED)
        passed = {"reach": is_at_hand.any(), "grasp": is_carried.any(), "carry": False}
        if self.goal:
            passed["carry"] = (np.linalg.norm(poses[is_carried, :2] - self.goal, axis=1) < ARRIVED).any()
            passed["place"] = False
        return passed

    def could_start(self, state: Vector) -> bool:
        return bool(self.options) or state[ELBOW] <= 0

    def up_to_date(self, observations: "Tensor") -> "Tensor":
        """robosuite's relative pose is zero at a reset, and a step late afterwards. The world poses give it."""
        if self.options:
            return observations
        import torch

        columns: Any = observations.unbind(-1)
        rebuilt = torch.stack(self.observe(columns[:9], columns[self.pose]), -1)  # type: ignore[arg-type]
        turns = torch.stack([observations[..., HAND_QUAT], observations[..., self.pose][..., 3:]], -2)
        is_pose = (turns.square().sum(-1).sqrt() - 1).abs().amax(-1, keepdim=True) <= 0.01
        is_late = (rebuilt - observations).abs().amax(-1, keepdim=True) > 5e-4
        return torch.where(is_pose & is_late, rebuilt, observations)

    def from_any_release(self, observations: Rows) -> Rows | None:
        """Releases moved and negated parts of `object` but kept its size.

        An observation gives the item's place twice, in the world and from the hand, so its layout is the one
        under which the two agree.
        """
        if self.options or observations.shape[1] != sum(size for _, size in self.columns.layout):
            return None
        if np.abs(np.linalg.norm(observations[:, HAND_QUAT], axis=1) - 1).max() > 0.01:
            return None
        for pose, offset, sign in [(self.pose, self.offset, 1), self.old_layout]:
            rebuilt = np.array([self.observe(row[:9], row[pose]) for row in observations.tolist()], np.float32)
            disagreement = np.abs(rebuilt[:, self.offset] - sign * observations[:, offset]).max(1)
            if np.median(disagreement) < 0.02:  # not 0, since 1.5's offset is a step late
                return rebuilt
        return None

    def conform(self, episode: Episode, where: str) -> Episode:
        rows = episode.observations
        if episode.final_observation is not None:
            rows = np.vstack([rows, episode.final_observation])
        observations = self.from_any_release(rows)
        if observations is None:
            raise DtkitError(
                f"{where}: these columns cannot be an observation of {self.name}. Give a dict of "
                f"{', '.join(OBSERVATION_KEYS)} or columns in that order, or pass task='custom' for no simulator."
            )
        hand = observations[: len(episode), HAND]
        if np.median(np.abs(episode.actions[:, :3] - hand).max(1)) < 0.1:
            raise DtkitError(
                f"{where}: its actions lie where the hand is, so they are absolute poses, and {self.name} takes "
                "changes of pose. Pass task='custom' to train with no simulator."
            )
        return replace(
            episode,
            observations=observations[: len(episode)],
            final_observation=None if episode.final_observation is None else observations[-1],
            actions=self.limit(episode.actions),
            successes=episode.successes | (episode.dense >= 1 - 1e-6),
            judged=True,
        )

    def could_pay(self, episode: Episode) -> bool:
        """An observation does not say whether the item is grasped, so either answer will do."""
        errors = []
        for row, reward in zip(episode.observations[1:].tolist(), episode.dense.tolist(), strict=False):
            pose = row[self.pose]
            places = row[HAND], pose[:3], self.handle_at(pose)
            errors.append(min(abs(self.score(*places, held)[0] - reward) for held in (None, pose[2], math.inf)))
        in_range = episode.dense.min() >= 0 and episode.dense.max() <= 1 + 1e-6
        return bool(in_range and np.percentile(errors or [0], 80) < 0.05)
