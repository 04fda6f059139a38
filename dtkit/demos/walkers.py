"""The generated locomotion datasets, recorded by small PPO policies that ship with the package."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from dtkit.data.dataset import Dataset
from dtkit.episodes import Episode, Rows, Running
from dtkit.rollouts import Actor, episode_seeds, roll_out
from dtkit.tasks import find_task
from dtkit.tasks.task import Task

FOLDER = Path(__file__).with_name("behaviour")
QUALITIES = ("poor", "weak", "fair", "good", "best")
STEPS_EACH = 60_000

Weights = dict[str, np.ndarray]


def checkpoint(task: str, quality: str) -> Weights:
    stored = load_file(FOLDER / f"{task}.safetensors")
    return {key.partition(".")[2]: value for key, value in stored.items() if key.startswith(f"{quality}.")}


def play(task: Task, weights: Weights, seeds: range, label: str | None = None) -> list[Episode]:
    """Episodes of one behaviour policy, which samples its actions as it did while learning."""

    def actor_for(batch: slice) -> Actor:
        rngs = [np.random.default_rng([seed, 1]) for seed in seeds[batch]]

        def act(running: Running) -> Rows:
            hidden = ((running.observations.astype(float) - weights["mean"]) / weights["scale"]).clip(-10, 10)
            for layer in "01":
                hidden = np.tanh(hidden @ weights[f"weight{layer}"].T + weights[f"bias{layer}"])
            noise = weights["deviation"] * [rngs[slot].standard_normal(len(weights["bias2"])) for slot in running.slots]
            return (hidden @ weights["weight2"].T + weights["bias2"] + noise).clip(-1, 1).astype(np.float32)

        return act

    return roll_out(task, actor_for, seeds, label=label)


def record(name: str, scale: float) -> Dataset:
    """About as many steps from each checkpoint, and never more than a fifth from the best."""
    task = find_task(name)
    episodes: list[Episode] = []
    for index, quality in enumerate(QUALITIES):
        weights = checkpoint(name, quality)
        count = max(1, round(scale * STEPS_EACH / weights["length"].item()))
        seeds = episode_seeds("generation", index, count)
        recorded = play(task, weights, seeds, f"Recording {quality} {name} episodes")
        while quality == "best" and len(recorded) > 1 and 4 * sum(map(len, recorded)) > sum(map(len, episodes)):
            recorded.pop()
        episodes += [replace(episode, quality=quality, masks=(quality,)) for episode in recorded]
    return Dataset(episodes, task)
