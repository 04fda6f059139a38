"""Transport: two arms pass a hammer from a covered bin to another, once that is clear. It runs on stock robosuite."""

from dataclasses import dataclass, field
from typing import Any

from dtkit.records.rewards import SuccessBonus
from dtkit.sim.rendering import Camera
from dtkit.tasks.arms.arm import Arm
from dtkit.tasks.arms.env_args import IN_THE_WORLD, basic


def _as_robomimic() -> dict[str, Any]:
    return {"controller_configs": basic(IN_THE_WORLD)}


@dataclass(frozen=True)
class Transport(Arm):
    name: str = "transport"
    env: str = "TwoArmTransport"
    options: dict[str, Any] = field(default_factory=_as_robomimic, hash=False)

    activity = "pass a hammer from one arm to another"
    horizon = 700
    # robomimic allows its slower operators 1,100 steps.
    scoring = Arm.scoring._replace(rule=SuccessBonus(1500))
    camera = Camera((0, 0, 0.95), 2.1, 180, -30)
