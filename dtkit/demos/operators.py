"""Scripted operators for the arm tasks. A script yields one action a step, and a style bends it."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dtkit.records.episodes import Vector
from dtkit.tasks import can, lift, square
from dtkit.tasks.arms.panda import FINGERS, HAND, HAND_QUAT, PandaTask

OPEN, SHUT = -1.0, 1.0

Moves = Generator[Vector, None, None]
Goal = Callable[[], tuple[Vector, float]]  # where the hand should be, and its yaw


@dataclass(frozen=True)
class Style:
    speed: float  # the longest move, as a share of the controller's limit
    clearance: float  # metres kept above the item on the way to it
    aim: float  # deviation of the error in aiming at the item, in metres
    pause: float = 0.0  # mean steps of hesitation between moves
    lag: float = 0.0  # share of the last action that carries over
    drift: float = 0.0  # deviation of slow noise on actions


def _yaw(quaternion: Vector) -> float:
    x, y, z, w = quaternion
    return math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


class Operator:
    """Picks the item up and retries a missed grasp. A subclass says where to grip, and what to do then."""

    task: ClassVar[PandaTask]
    haste: ClassVar[float] = 0.15  # added to every style's speed, where the way is long
    care: ClassVar[float] = 0.6  # scales the aiming errors, where a near miss knocks the item over

    def __init__(self, style: Style, rng: np.random.Generator) -> None:
        self.style = style
        self.rng = rng
        self.grip = OPEN
        self._last = np.zeros(6)
        self._drift = np.zeros(6)
        self._script = self._work()

    def __call__(self, observation: Vector) -> Vector:
        self.seen = observation.astype(float)
        pose = self.seen[self.task.pose]
        self.hand, self.hand_yaw = self.seen[HAND], _yaw(self.seen[HAND_QUAT])
        self.item, self.item_yaw = pose[:3], _yaw(pose[3:])
        style = self.style
        noise = self.rng.standard_normal(6)
        self._drift = 0.9 * self._drift + 0.44 * style.drift * noise * (1, 1, 1, 0.2, 0.2, 0.2)
        self._last = style.lag * self._last + (1 - style.lag) * (next(self._script) + self._drift)
        return np.append(self._last, self.grip).clip(-1, 1).astype(np.float32)

    def _grip_point(self) -> tuple[Vector, float]:
        raise NotImplementedError

    def _place(self) -> Moves:
        raise NotImplementedError

    def _toward(self, place: Vector, yaw: float) -> Vector:
        move = (place - self.hand) * 20
        move *= min(1.0, self.style.speed / max(math.hypot(*move), 1e-9))
        # The turn from the hand's orientation to pointing straight down at `yaw`.
        x, y, z, w = self.seen[HAND_QUAT]
        cos, sin = math.cos(yaw / 2), math.sin(yaw / 2)
        turn = np.array([cos * w - sin * z, sin * w + cos * z, sin * x - cos * y]) * (cos * x + sin * y) * 3
        return np.concatenate([move, turn.clip(-0.5 * self.style.speed, 0.5 * self.style.speed)])

    def _go(self, goal: Goal, within: float, turned: float = math.pi) -> Moves:
        for _ in range(int(60 / self.style.speed)):
            place, yaw = goal()
            off = abs(math.remainder(yaw - self.hand_yaw, math.tau))
            if math.dist(place, self.hand) < within and off < turned:
                break
            yield self._toward(place, yaw)
        for _ in range(int(self.rng.exponential(self.style.pause))):
            yield np.zeros(6)

    def _stay(self, goal: Goal, steps: int) -> Moves:
        for _ in range(steps):
            yield self._toward(*goal())

    def _holding(self) -> bool:
        fingers = self.seen[FINGERS]
        return fingers[0] - fingers[1] > 0.012 and math.dist(self.hand, self.item) < 0.09

    def _pick(self, attempt: int) -> Moves:
        style, yaw = self.style, self._grip_point()[1]
        miss = self.rng.normal(0, style.aim / attempt, 3) * (1, 1, 0.3)

        def at(height: float) -> Goal:
            return lambda: (self._grip_point()[0] + miss + (0, 0, height), yaw)

        self.grip = OPEN
        yield from self._go(at(style.clearance), 0.025, 0.25)
        yield from self._go(at(-0.005), 0.012)
        self.grip, place = SHUT, at(-0.005)()[0]
        yield from self._stay(lambda: (place, yaw), round(6 + 2 / style.speed))

    def _raise(self, height: float) -> Moves:
        start, yaw = self.hand, self.hand_yaw
        yield from self._go(lambda: (np.append(start[:2], height), yaw), 0.045)

    def _release(self) -> Moves:
        self.grip = OPEN
        above = self.hand + np.array([0, 0, 0.03])
        yield from self._stay(lambda: (above, self.hand_yaw), 15)

    def _work(self) -> Iterator[Vector]:
        for attempt in range(1, 10**9):
            yield from self._pick(attempt)
            for move in self._place():
                if self.grip == SHUT and not self._holding():
                    break
                yield move


class LiftOperator(Operator):
    task = lift.Lift()
    haste = 0
    care = 1

    def _grip_point(self) -> tuple[Vector, float]:
        return self.item, math.remainder(self.item_yaw, math.pi / 2)

    def _place(self) -> Moves:
        yield from self._raise(0.90 + self.style.clearance)


class CanOperator(Operator):
    task = can.Can()

    def _grip_point(self) -> tuple[Vector, float]:
        return self.item + np.array([0, 0, 0.018]), 0.0

    def _place(self) -> Moves:
        height = 0.96 + self.style.clearance
        yield from self._raise(height)
        target = np.array(can.BIN) + (self.rng.normal(0, self.style.aim, 2) - (0.02, 0.03))

        def over(level: float) -> Goal:
            return lambda: (self.hand + np.append(target, level) - self.item, 0.0)

        yield from self._go(over(height), 0.04)
        yield from self._go(over(0.92), 0.03)
        yield from self._release()


class SquareOperator(Operator):
    task = square.Square()

    def _grip_point(self) -> tuple[Vector, float]:
        handle = square.HANDLE_REACH * np.array([math.cos(self.item_yaw), math.sin(self.item_yaw), 0])
        return np.append((self.item + handle)[:2], 0.83), math.remainder(self.item_yaw, math.pi)

    def _place(self) -> Moves:
        height = 0.96 + self.style.clearance
        yield from self._raise(height)
        # The nut goes on with its handle toward the robot or sideways: the arm cannot reach past the peg.
        behind = abs(self.item_yaw) > math.pi / 2
        facing = math.pi if behind else math.copysign(math.pi / 2, self.item_yaw)

        def over(level: float) -> Goal:
            def goal() -> tuple[Vector, float]:
                turn = math.remainder(facing - self.item_yaw, math.tau)
                return self.hand + np.append(square.PEG, level) - self.item, self.hand_yaw + turn

            return goal

        yield from self._go(over(height - 0.02), 0.006, 0.08)
        yield from self._go(over(0.85), 0.02)
        yield from self._release()
