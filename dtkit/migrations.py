"""How each released `run.json` becomes the next format. A stored policy must act as it did."""

from typing import Any

import numpy as np

FORMAT = 3

Stored = dict[str, Any]

RENAMED = {  # in format 3
    "reach.": "value.",
    "features.remaining.": "conditioning.return_scale.",
    "features.pace_scale.": "conditioning.pace_scale.",
    "features.step_cost": "conditioning.step_cost",
    "features.summit": "conditioning.best",
    "features.unit": "conditioning.unit",
    "features.floor": "conditioning.threshold",
}


def _to_2(stored: Stored) -> None:
    stored["config"] |= {"ranked": False, "steady": False}


def _to_3(stored: Stored) -> None:
    config = stored["config"]
    if "shape" not in stored:  # a baseline that robomimic trained
        return
    stored["horizon"] = stored["shape"]["horizon"]
    stored["default_target"] = float(np.percentile(stored["returns"], config["target_percentile"]))
    stored["reward_samples"] = []
    stored["shape"]["ends_at_goal"] = stored["shape"]["has_success"]

    use_pace, reachable = config.pop("use_pace"), config.pop("reachable")
    config["condition"] = "return" if not use_pace else "capped-pace" if reachable else "pace"
    if config["condition"] != "capped-pace":
        config["guidance"] = 0.0  # it had no effect
    config["prefer_smooth"] = config.pop("steady")
    del config["ranked"], config["pace_noise"]  # they shaped training alone
    config |= {"observation_noise": 0.0, "time_warp": False, "use_ranks": False}
    config |= {"mirror": False, "squash": False, "temperature": 0.0}


def weight_name(stored: str) -> str:
    """Today's name for a tensor of the model."""
    for old, new in RENAMED.items():
        if stored.startswith(old):
            return new + stored.removeprefix(old)
    return stored


def migrate(stored: Stored) -> Stored:
    for version, upgrade in ((2, _to_2), (3, _to_3)):
        if stored["format"] < version:
            upgrade(stored)
    return stored
