"""Can: move a can from one bin to its compartment in the other."""

from dataclasses import dataclass

from dtkit.records.episodes import Vector
from dtkit.sim.rendering import Camera
from dtkit.tasks.arms.panda import Held, PandaTask, Point, carrying, nearness

BIN = (0.1975, 0.4025)


@dataclass(frozen=True)
class Can(PandaTask):
    name: str = "can"
    env: str = "PickPlaceCan"

    activity = "move a can into its bin"
    item = "Can"
    goal = BIN
    camera = Camera((0.05, 0.03, 0.9), 1.35, 180, -35)

    def score(self, hand: Point, item: Point, handle: Point, held: Held) -> tuple[float, bool]:
        above = abs(item[0] - BIN[0]) < 0.0975 and abs(item[1] - BIN[1]) < 0.1225
        released = nearness(hand, item) < 0.6
        if above and released and 0.8 < item[2] < 0.9:
            return 1.0, True
        hovering = (0.5 if above else carrying(held, 1.05)) + 0.2 * nearness(item[:2], BIN)
        return max(0.1 * nearness(hand, handle), hovering), False

    def in_use(self, model_file: str, state: Vector) -> bool:
        """The model holds all four groceries, and parks the other three far away."""
        return '"Can_main"' in model_file and len(state) == 71 and abs(state[31]) < 2 < min(state[[10, 17, 24]])
