"""Tool Hang: stand a hook in its base, and hang a wrench on it. It runs on stock robosuite."""

from dataclasses import dataclass

from dtkit.records.rewards import SuccessBonus
from dtkit.tasks.arms.arm import Arm


@dataclass(frozen=True)
class ToolHang(Arm):
    name: str = "tool_hang"
    env: str = "ToolHang"

    activity = "build a stand and hang a tool on it"
    horizon = 700
    # People take about 500 steps, so the paper's bonus would pay half of them nothing.
    scoring = Arm.scoring._replace(rule=SuccessBonus(1000))
