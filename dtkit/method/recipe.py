"""The default recipe: what `Config()` leaves open, settled by the data, and the words that say so."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from dtkit.method.conditions import CONDITIONS
from dtkit.method.config import Config
from dtkit.method.problem import Problem, sooner_is_better
from dtkit.method.sampling import JITTER, best_episodes, jitter
from dtkit.records.columns import ACTION, Columns
from dtkit.records.episodes import Episode
from dtkit.support.errors import check_choice

STEPS_A_STEP = 0.4  # of training, for each step of the best episodes. More would learn a small set by heart.
STEPS_RANGE = (4000, 10_000)
PAUSED_STEPS = 6000  # pauses are nothing to learn

RECIPE: dict[str, Any] = {
    "batch": 192,
    "weight_decay": 0.3,
    "emphasis": 0.9,
    "prefer_smooth": True,
    "observation_noise": 0.04,
    "use_ranks": True,
    "context": 1,
    "condition": "advantage",
    "layers": 1,
    "width": 96,
    "head": "flow",
    "chunk": 16,
    "execute": 8,
}
# Pictures are most of a step's time, and take longer to learn from.
CAMERAS: dict[str, Any] = RECIPE | {"batch": 64, "weight_decay": 0.1, "use_ranks": False}
CAMERA_STEPS = 2  # times as many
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


def _steps(best: Sequence[Episode], problem: Problem) -> int:
    steps = PAUSED_STEPS if problem.rest else np.clip(STEPS_A_STEP * sum(map(len, best)), *STEPS_RANGE)
    return int(round(steps * (CAMERA_STEPS if problem.cameras else 1), -2))


def settle(config: Config, episodes: Sequence[Episode], problem: Problem) -> Config:
    """`config` with nothing left open. No value depends on another setting, so a change changes one thing."""
    check_choice("condition", config.condition or "return", CONDITIONS)
    best = list(compress(episodes, best_episodes(episodes, problem)))
    smooth = not problem.discrete and np.percentile(jitter(best), 25) < JITTER
    takes_chunks = smooth or (problem.ends_at_goal and not problem.discrete)
    values = (CAMERAS if problem.cameras else RECIPE) if takes_chunks else REACTIVE
    values = {"steps": _steps(best, problem)} | values
    values |= {
        "condition": "advantage" if problem.ends_at_goal else "pace",
        "time_warp": bool(problem.action_kinds and smooth and problem.ends_at_goal and sooner_is_better(best)),
        "shift_look": bool(problem.cameras),
        "drop_pauses": bool(problem.rest),
        "use_sums": bool(problem.rest),
        # Sampling breaks a stall. Its errors add up where actions are rates, but not where they are goals.
        "temperature": 1 if problem.tracked and None not in problem.tracked else 0,
    }
    return config.filled(values)


def _meaning(columns: Columns, keys: Iterable[str], size: int) -> str:
    parts = [part for key in keys for part in columns.of_key(key) if part.kind != "number"]
    told = [f"{part.name} ({part.kind}{f' for {part.of}' * bool(part.of)})" for part in parts]
    if unknown := size - sum(part.size for part in parts):
        told.append(f"{unknown} number{'s' * (unknown > 1)} of undeclared meaning, taken as recorded")
    return ", ".join(told) or "no numbers"


def explain(config: Config, problem: Problem, columns: Columns, keys: Iterable[str]) -> list[str]:
    """What the data was taken to be, and the recipe that follows."""
    observation = _meaning(columns, keys, problem.observations)
    observation += f", {problem.cameras} camera{'s' * (problem.cameras > 1)}" * bool(problem.cameras)
    observation += f", and which of {len(problem.tasks)} tasks it is" * bool(problem.tasks)
    action = f"one of {problem.actions} choices" if problem.discrete else _meaning(columns, [ACTION], problem.actions)
    head = "cross-entropy" if problem.discrete else config.head
    steering = f"steered by the {config.condition}" if config.use_return else "with no target"
    has_goals = config.use_offsets and problem.hand
    uses = {
        "quaternions as products": config.use_rotations and problem.quaternions and not problem.planar,
        "the object's frame": config.use_rotations and (problem.planar or (problem.frame and has_goals)),
        "goal poses": has_goals,
        "targets as offsets": config.use_offsets and problem.tracked and not (config.use_rotations and problem.planar),
        "time warping": config.time_warp and problem.action_kinds,
        "mirror images": config.mirror and problem.mirror,
    }
    return [
        f"Observation: {observation}.",
        f"Action: {action}.",
        f"Recipe: {config.steps:,} steps. The {head} head plans {config.chunk} and takes {config.execute}, "
        f"{steering}. From declared columns: {', '.join(filter(uses.get, uses)) or 'nothing'}.",
        *["Pauses are left out, and put back evenly for a low target."] * bool(config.drop_pauses and problem.rest),
    ]
