"""The generated locomotion datasets, recorded by small PPO policies that ship with the package."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from dtkit.episodes import Episode, Rows
from dtkit.sim.rollout import Actor, episode_seeds, roll_out
from dtkit.sim.tasks import Task

FOLDER = Path(__file__).with_name("behaviour")
RUNGS = ("poor", "weak", "fair", "good", "best")
STEPS_A_RUNG = 60_000

Weights = dict[str, np.ndarray]


def rung(task: str, quality: str) -> Weights:
    stored = load_file(FOLDER / f"{task}.safetensors")
    return {key.partition(".")[2]: value for key, value in stored.items() if key.startswith(f"{quality}.")}


def play(task: Task, weights: Weights, seeds: range, label: str | None = None) -> list[Episode]:
    """Episodes of one behaviour policy, which samples its actions as it did while learning."""

    def actor_for(wave: slice) -> Actor:
        rngs = [np.random.default_rng([seed, 1]) for seed in seeds[wave]]

        def act(live: np.ndarray, seen: Rows, dense: np.ndarray) -> Rows:
            hidden = ((seen.astype(float) - weights["mean"]) / weights["scale"]).clip(-10, 10)
            for layer in "01":
                hidden = np.tanh(hidden @ weights[f"weight{layer}"].T + weights[f"bias{layer}"])
            noise = weights["deviation"] * [rngs[slot].standard_normal(len(weights["bias2"])) for slot in live]
            return (hidden @ weights["weight2"].T + weights["bias2"] + noise).clip(-1, 1).astype(np.float32)

        return act

    return roll_out(task, actor_for, seeds, label=label)


def record_walker(task: Task, scale: float) -> list[Episode]:
    """About as many steps from each rung, and never more than a fifth from the best."""
    episodes: list[Episode] = []
    for index, quality in enumerate(RUNGS):
        weights = rung(task.name, quality)
        seeds = episode_seeds("generation", index, max(1, round(scale * STEPS_A_RUNG / weights["length"].item())))
        recorded = play(task, weights, seeds, f"Recording {quality} {task.name} episodes")
        while quality == "best" and len(recorded) > 1 and 4 * sum(map(len, recorded)) > sum(map(len, episodes)):
            recorded.pop()
        episodes += [replace(episode, quality=quality, masks=(quality,)) for episode in recorded]
    return episodes
