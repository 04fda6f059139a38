"""How each released run becomes today's format, and what only such runs need. A stored policy must act as it did."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from dtkit.method.conditions import Advantage, PerStep, Values
from dtkit.method.heads import Hidden
from dtkit.method.inputs import States, Steps
from dtkit.method.model import DecisionTransformer
from dtkit.run.keypoints import KeypointEncoder
from dtkit.support.tensors import Weights

FORMAT = 4

Stored = dict[str, Any]

RENAMED = {  # in order, since a tensor may have moved twice
    # Format 3
    "model/reach.": "model/value.",
    "model/features.remaining.": "model/conditioning.return_scale.",
    "model/features.pace_scale.": "model/conditioning.pace_scale.",
    "model/features.step_cost": "model/conditioning.step_cost",
    "model/features.summit": "model/conditioning.best",
    "model/features.unit": "model/conditioning.unit",
    "model/features.floor": "model/conditioning.threshold",
    # Format 4
    "model/features.": "model/inputs.",
    "model/conditioning.": "model/condition.",
    "model/value.": "model/condition.quantiles.",
    "model/correction.": "correction/",
    "model/encoder.heatmaps.": "model/encoder.heads.",
}


class GivingUp(Advantage):
    """The default of 0.3.0, which went back to the usual pace once its target could not be met."""

    def forward(self, window: Steps, states: States) -> Values:
        is_lost = self.shortfall(window)[..., None] < 0
        return torch.where(is_lost, self.flagged(window, 0 * window.return_to_go), super().forward(window, states))


class CappedPace(Advantage):
    """The default before 0.3.0: the pace, held under the highest that the data shows from this state."""

    LEVELS = (0.96,)
    guidance = 0.0

    def relative(self, window: Steps, pace: PerStep, quantiles: torch.Tensor) -> Values:
        return self.flagged(window, pace)

    def forward(self, window: Steps, states: States) -> Values:
        return self.flagged(window, torch.minimum(self.pace(window), self.quantiles(states)[..., 0]))

    def steer(self, window: Steps, states: States, transformer: Callable[[Values], Hidden]) -> Hidden:
        """Any excess over the cap pushes away from what a slower pace would do."""
        held = self(window, states)
        hidden, slower = transformer(held), transformer(self.flagged(window, held[..., 1] - 1))
        excess = (self.pace(window) - held[..., 1]).clamp(max=1)[..., None]
        return hidden + self.guidance * excess * (hidden - slower)


def older_parts(stored: Stored) -> dict[str, Any]:
    """Those of a `DecisionTransformer` that a run was stored with, and that are no longer offered."""
    parts: dict[str, Any] = {"encoder": KeypointEncoder} if stored.get("has_keypoints") else {}
    if "guidance" in stored:
        return parts | {"condition": type("CappedPace", (CappedPace,), {"guidance": float(stored["guidance"])})}
    return parts | {"condition": GivingUp} if stored.get("gives_up") else parts


def _to_2(stored: Stored) -> None:
    stored["config"] |= {"ranked": False, "steady": False}


def _to_3(stored: Stored) -> None:
    config = stored["config"]
    stored["horizon"] = stored["shape"]["horizon"]
    stored["default_target"] = float(np.percentile(stored["returns"], config["target_percentile"]))
    stored["reward_samples"] = []
    stored["shape"]["ends_at_goal"] = stored["shape"]["has_success"]

    use_pace, reachable = config.pop("use_pace"), config.pop("reachable")
    config["condition"] = "return" if not use_pace else "capped-pace" if reachable else "pace"
    config["prefer_smooth"] = config.pop("steady")
    del config["ranked"], config["pace_noise"]  # they shaped training alone
    config |= {"observation_noise": 0.0, "time_warp": False, "use_ranks": False}
    config |= {"mirror": False, "squash": False, "temperature": 0.0}


def _to_4(stored: Stored) -> None:
    config = stored["config"] = {"use_offsets": True, "encoder": "small", "freeze_encoder": True} | stored["config"]
    stored["problem"] = {"planar": None, "tracked": [], "tasks": []} | stored.pop("shape")
    config |= {"drop_pauses": False, "use_sums": False, "shift_look": False}
    stored["has_keypoints"] = bool(stored["problem"].get("cameras"))
    stored["gives_up"] = config["condition"] == "advantage"
    guidance = config.pop("guidance")
    if config["condition"] == "capped-pace":
        config["condition"], stored["guidance"] = "pace", guidance


def migrate(stored: Stored) -> Stored:
    is_ours = "trainer" not in stored  # a baseline that robomimic trained has had one format
    for version, upgrade in ((2, _to_2), (3, _to_3), (4, _to_4)):
        if is_ours and stored["format"] < version:
            upgrade(stored)
    return stored | {"format": FORMAT}


def renamed(weights: Weights) -> Weights:
    def today(name: str) -> str:
        for old, new in RENAMED.items():
            name = new + name.removeprefix(old) if name.startswith(old) else name
        return name

    return {today(name): tensor for name, tensor in weights.items()}


def fitted_to(model: DecisionTransformer, weights: Weights) -> Weights:
    """Before format 4, a model had no limit on its features, no estimate of rewards, and statistics it did not use."""
    if "inputs.reach" in weights:
        return weights
    unused = {name for name in weights.keys() - model.state_dict().keys() if name.startswith(("inputs.", "condition."))}
    added = {"inputs.reach": torch.tensor(torch.inf), "dense_reward.weights": 0 * model.dense_reward.weights}
    return {name: weights[name] for name in weights.keys() - unused} | added


def answers_alike(outputs: list[float], stored: list[float], model: DecisionTransformer) -> bool:
    """Before format 4, a method's loss stood before its two chunks of actions."""
    if len(stored) == len(outputs) + 1:
        shared = len(outputs) - 2 * model.config.chunk * model.problem.actions
        outputs, stored = outputs[:shared], stored[:shared]
    return np.allclose(outputs, stored, rtol=1e-3, atol=1e-3)
