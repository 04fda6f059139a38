"""LeRobot's plugin for a dtkit policy. `policy.export(format="lerobot")` copies it, and it runs only beside LeRobot."""

from .configuration_dtkit import DtkitConfig

__all__ = ["DtkitConfig"]
