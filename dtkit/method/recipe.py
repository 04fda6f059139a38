"""The default recipe: what `Config()` leaves open, settled by facts that are measured from the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dtkit.episodes import Episode
from dtkit.method.config import Config
from dtkit.method.sampling import JITTER, best_episodes, jitter
from dtkit.method.shape import Shape, sooner_is_better

STEPS_A_STEP = 120  # of training, for each step of a typical good episode: a longer task has more to learn
STEPS_RANGE = (6000, 14_000)
CAMERA_BATCH = 128  # pictures are most of a step's time

RECIPE: dict[str, Any] = {
    "batch": 256,
    "weight_decay": 0.3,
    "emphasis": 0.9,
    "prefer_smooth": True,
    "observation_noise": 0.06,
    "use_ranks": True,
    "context": 1,
    "condition": "advantage",
    "layers": 1,
    "width": 128,
    "head": "flow",
    "chunk": 20,
    "execute": 10,
}
# Where there is no goal and actions shake from step to step, as a runner's do, each step needs a fresh look.
REACTIVE: dict[str, Any] = RECIPE | {
    "steps": 12_000,
    "batch": 128,
    "weight_decay": 1e-4,
    "emphasis": 0.6,
    "prefer_smooth": False,
    "observation_noise": 0,
    "use_ranks": False,
    "layers": 3,
    "width": 96,
    "head": "mse",
    "chunk": 1,
    "execute": 1,
}


def settle(config: Config, episodes: Sequence[Episode], shape: Shape) -> Config:
    """`config` with nothing left open. No value depends on another setting, so a change changes one thing."""
    best = [episode for episode, is_best in zip(episodes, best_episodes(episodes, shape), strict=True) if is_best]
    smooth = not shape.discrete and np.percentile(jitter(best), 25) < JITTER
    values = RECIPE if smooth or (shape.ends_at_goal and not shape.discrete) else REACTIVE
    steps = np.clip(STEPS_A_STEP * np.median([len(episode) for episode in best]), *STEPS_RANGE)
    values = {"steps": int(steps)} | values
    values |= {
        "condition": "advantage" if shape.ends_at_goal else "pace",
        "time_warp": bool(smooth and shape.ends_at_goal and sooner_is_better(best)),
        # Sampling breaks a stall. Its errors add up where actions are rates, but not where they are goals.
        "temperature": 1 if shape.tracked and None not in shape.tracked else 0,
    }
    if shape.cameras:
        values["batch"] = CAMERA_BATCH
    return config.filled(values)
