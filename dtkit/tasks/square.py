"""Square: pick a square nut up by its handle, and fit it over a peg."""

import math
from dataclasses import dataclass
from typing import ClassVar

from dtkit.records.episodes import Vector
from dtkit.sim.rendering import Camera
from dtkit.tasks.arms.panda import Held, PandaTask, Point, carrying, multiply, nearness

PEG = (0.23, 0.1)
HANDLE_REACH = 0.054  # metres from the nut's centre, along its x


@dataclass(frozen=True)
class Square(PandaTask):
    name: str = "square"
    env: str = "NutAssemblySquare"

    activity = "fit a square nut over a peg"
    item = "SquareNut"
    goal = PEG
    handle = "SquareNut_handle_site"
    # The hand, the nut and the peg are symmetric. The arm is not, and a policy can tell the two sides apart.
    symmetry: ClassVar = {"frame": ("item_pos", "item_quat"), "mirror": (*PEG, math.pi / 2)}
    camera = Camera((0.04, 0.1, 0.92), 0.85, 215, -28)

    def score(self, hand: Point, item: Point, handle: Point, held: Held) -> tuple[float, bool]:
        on_peg = abs(item[0] - PEG[0]) < 0.03 and abs(item[1] - PEG[1]) < 0.03 and item[2] < 0.87
        released = nearness(hand, item) < 0.6
        if on_peg and released:
            return 1.0, True
        hovering = carrying(held, 0.995) + 0.2 * nearness(item[:2], PEG)
        return max(0.1 * nearness(hand, handle), hovering), False

    def handle_at(self, pose: Point) -> Point:
        x, y, z, w = pose[3:]
        reach = multiply(multiply(pose[3:], [HANDLE_REACH, 0, 0, 0]), [-x, -y, -z, w])
        return [pose[0] + reach[0], pose[1] + reach[1], pose[2] + reach[2]]

    def in_use(self, model_file: str, state: Vector) -> bool:
        """The model holds the round nut too, and parks it far away."""
        return '"SquareNut_main"' in model_file and len(state) == 45 and abs(state[10]) < 2 < state[17]
