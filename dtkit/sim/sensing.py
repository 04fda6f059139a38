"""The one definition of an arm task's observation, dense reward and success. Tests hold it to robosuite's.

An observation is the hand's position (3) and quaternion (4, xyzw), the fingers (2), then robosuite 1.5's
`object`: for Lift the cube's pose and its offset from the hand; otherwise the item's pose in the hand's
frame, then in the world's.
"""

import math
from collections.abc import Callable, Sequence

Point = Sequence[float]
Score = tuple[float, bool]
Held = float | None  # the height of the highest object while the item is grasped

HAND, HAND_QUAT, FINGERS = slice(0, 3), slice(3, 7), slice(7, 9)
ITEM_POSE = {"lift": slice(9, 16), "can": slice(16, 23), "square": slice(16, 23)}
# Where an observation's quaternions start, by robosuite's name for the task and the observation's size.
QUATERNIONS = {("Lift", 19): (3, 12), ("PickPlaceCan", 23): (3, 12, 19), ("NutAssemblySquare", 23): (3, 12, 19)}
CAN_BIN = (0.1975, 0.4025)
PEG = (0.23, 0.1)


def _times(p: Point, q: Point) -> list[float]:
    return [
        p[3] * q[0] + p[0] * q[3] + p[1] * q[2] - p[2] * q[1],
        p[3] * q[1] + p[1] * q[3] + p[2] * q[0] - p[0] * q[2],
        p[3] * q[2] + p[2] * q[3] + p[0] * q[1] - p[1] * q[0],
        p[3] * q[3] - p[0] * q[0] - p[1] * q[1] - p[2] * q[2],
    ]


def observe(task: str, robot: Point, pose: Point) -> list[float]:
    """Plain floats throughout: numpy is slower on so few numbers."""
    offset = [pose[0] - robot[0], pose[1] - robot[1], pose[2] - robot[2]]
    if task == "lift":
        return [*robot, *pose, *offset]
    inverse = [-robot[3], -robot[4], -robot[5], robot[6]]
    rotation = _times(inverse, pose[3:])
    if rotation[3] < 0:
        rotation = [-part for part in rotation]
    return [*robot, *_times(_times(inverse, [*offset, 0.0]), robot[HAND_QUAT])[:3], *rotation, *pose]


def _near(a: Point, b: Point) -> float:
    return 1 - math.tanh(10 * math.dist(a, b))


def _carrying(held: Held, wanted: float) -> float:
    return 0.0 if held is None else 0.5 - 0.15 * math.tanh(15 * max(wanted - held, 0))


def _lift(hand: Point, cube: Point, handle: Point, held: Held) -> Score:
    if cube[2] > 0.84:
        return 1.0, True
    return (_near(hand, handle) + 0.25 * (held is not None)) / 2.25, False


def _can(hand: Point, can: Point, handle: Point, held: Held) -> Score:
    above = abs(can[0] - CAN_BIN[0]) < 0.0975 and abs(can[1] - CAN_BIN[1]) < 0.1225
    if above and 0.8 < can[2] < 0.9 and _near(hand, can) < 0.6:
        return 1.0, True
    hover = (0.5 if above else _carrying(held, 1.05)) + 0.2 * _near(can[:2], CAN_BIN)
    return max(0.1 * _near(hand, handle), hover), False


def _square(hand: Point, nut: Point, handle: Point, held: Held) -> Score:
    if abs(nut[0] - PEG[0]) < 0.03 and abs(nut[1] - PEG[1]) < 0.03 and nut[2] < 0.87 and _near(hand, nut) < 0.6:
        return 1.0, True
    return max(0.1 * _near(hand, handle), _carrying(held, 0.995) + 0.2 * _near(nut[:2], PEG)), False


SCORES: dict[str, Callable[[Point, Point, Point, Held], Score]] = {"lift": _lift, "can": _can, "square": _square}
