"""Tool Hang: stand a hook in its base, and hang a wrench on it. It runs on stock robosuite."""

from dataclasses import dataclass

from dtkit.rewards import Rule, SuccessBonus
from dtkit.tasks.arms.arm import Arm


@dataclass(frozen=True)
class ToolHang(Arm):
    name: str = "tool_hang"
    env: str = "ToolHang"

    activity = "build a stand and hang a tool on it"

    @property
    def horizon(self) -> int:
        return 700

    @property
    def dense_rule(self) -> Rule:
        """People take about 500 steps, so the paper's bonus would pay half of them nothing."""
        return SuccessBonus(1000)
