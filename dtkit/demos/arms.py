"""The generated arm datasets, which mirror the make-up of the paper's "All"."""

from bisect import bisect
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dtkit.data.dataset import Dataset
from dtkit.demos.operators import WANDER, CanOperator, LiftOperator, Operator, SquareOperator, Style
from dtkit.episodes import Episode, Running
from dtkit.rollouts import Actor, episode_seeds, roll_out

# Episodes of each quality. robomimic calls the first PH, the next three MH and the last MG.
OPERATED = {"proficient": 200, "better": 100, "okay": 100, "worse": 100}
MACHINE_STEPS = 150

STYLES = {
    "proficient": Style(speed=0.85, clearance=0.06, aim=0.002, pause=0.5, lag=0.3, drift=0.04),
    "better": Style(speed=0.6, clearance=0.07, aim=0.004, pause=2, lag=0.4, drift=0.06),
    "okay": Style(speed=0.45, clearance=0.08, aim=0.007, pause=4, lag=0.5, drift=0.07),
    "worse": Style(speed=0.33, clearance=0.09, aim=0.011, pause=7, lag=0.5, drift=0.08),
}


class Fit(NamedTuple):
    """How the styles are fitted to a task."""

    operator: type[Operator]
    machine_episodes: int
    haste: float  # added to every speed, where the way is long
    aim: float  # scales the aiming errors, where a near miss knocks the item over
    # The skills at which a machine has learned to reach, grasp, carry and finish. The last sets how many succeed.
    stages: tuple[float, float, float, float]
    steadying: float  # how far a machine's noise falls as its skill rises
    # Checkpoints of one learner share its quirks, and that is what draws plain BC away from the good episodes.
    lean: float = 0.0
    fist: bool = False


LIFT = Fit(LiftOperator, 1500, haste=0, aim=1, stages=(0.92 / 3, 0.92 * 2 / 3, 0.92, 0.92), steadying=0.4, lean=0.45)
CAN = Fit(CanOperator, 3900, haste=0.15, aim=0.6, stages=(0.15, 0.5, 0.6, 0.69), steadying=0.65, fist=True)
SQUARE = Fit(SquareOperator, 3900, haste=0.15, aim=0.6, stages=(0.12, 0.45, 0.52, 0.58), steadying=0.65, fist=True)


def sample_style(fit: Fit, quality: str, rng: np.random.Generator) -> Style:
    if quality != "machine":
        style = STYLES[quality]
        speed = style.speed * rng.uniform(0.8, 1.2) + fit.haste
        clearance = style.clearance * rng.uniform(0.8, 1.3)
        return replace(style, speed=speed, clearance=clearance, aim=style.aim * fit.aim)
    skill = rng.uniform()
    learned = bisect(fit.stages, skill)
    return Style(
        speed=rng.uniform(0.05, 0.4) if learned == WANDER else rng.uniform(0.5, 1.2) + 2 * fit.haste,
        clearance=0.06,
        aim=(0.014 - 0.01 * skill) * fit.aim,
        jitter=0.8 - fit.steadying * skill,
        lean=rng.normal(fit.lean, 0.1),
        fist=fit.fist,
        learned=learned,
    )


def _record(fit: Fit, quality: str, seeds: range) -> list[Episode]:
    def actor_for(batch: slice) -> Actor:
        rngs = [np.random.default_rng([seed, 1]) for seed in seeds[batch]]
        operators = [fit.operator(sample_style(fit, quality, rng), rng) for rng in rngs]

        def act(running: Running) -> np.ndarray:
            pairs = zip(running.slots, running.observations, strict=True)
            return np.array([operators[slot](observation) for slot, observation in pairs])

        return act

    task, machine = fit.operator.task, quality == "machine"
    horizon = MACHINE_STEPS if machine else 500
    label = f"Recording {quality} {task} episodes"
    episodes = roll_out(task, actor_for, seeds, horizon=horizon, to_horizon=machine, label=label)
    return [replace(episode, quality=quality, masks=(quality,)) for episode in episodes]


def record(fit: Fit, scale: float) -> Dataset:
    """A smaller scale gives the first episodes of each quality."""
    episodes = []
    for index, (quality, count) in enumerate((OPERATED | {"machine": fit.machine_episodes}).items()):
        episodes += _record(fit, quality, episode_seeds("generation", index, max(1, round(count * scale))))
    return Dataset(episodes, fit.operator.task)
