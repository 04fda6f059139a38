"""How each released `run.json` becomes the next format. A stored policy must act as it did."""

from typing import Any

import numpy as np

FORMAT = 3

Stored = dict[str, Any]


def _to_2(stored: Stored) -> None:
    stored["config"] |= {"ranked": False, "steady": False}


def _to_3(stored: Stored) -> None:
    if "shape" not in stored:  # a baseline that robomimic trained
        return
    stored["horizon"] = stored["shape"]["horizon"]
    stored["default_target"] = float(np.percentile(stored["returns"], stored["config"]["target_percentile"]))
    stored["shape"]["ends_at_goal"] = stored["shape"]["has_success"]
    stored["reward_samples"] = []


def migrate(stored: Stored) -> Stored:
    for version, upgrade in ((2, _to_2), (3, _to_3)):
        if stored["format"] < version:
            upgrade(stored)
    return stored
