"""The generated locomotion datasets, recorded by small PPO policies that ship with the package."""

from dataclasses import replace

import numpy as np

from dtkit.data.dataset import Dataset
from dtkit.data.rollouts import Actor, episode_seeds, roll_out
from dtkit.demos.checkpoints import Weights, read_checkpoints
from dtkit.records.episodes import Episode, Rows, Running
from dtkit.tasks.finding import find_spec
from dtkit.tasks.spec import Spec

QUALITIES = ("poor", "weak", "fair", "good", "best")
STEPS_EACH = 60_000


def play(spec: Spec, weights: Weights, seeds: range, label: str | None = None) -> list[Episode]:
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

    return roll_out(spec, actor_for, seeds, label=label)


def record(name: str, scale: float) -> Dataset:
    """About as many steps from each checkpoint, and never more than a fifth from the best."""
    spec = find_spec(name)
    checkpoints = read_checkpoints(name)
    episodes: list[Episode] = []
    for index, quality in enumerate(QUALITIES):
        weights = checkpoints[quality]
        count = max(1, round(scale * STEPS_EACH / weights["length"].item()))
        seeds = episode_seeds("generation", index, count)
        recorded = play(spec, weights, seeds, f"Recording {quality} {name} episodes")
        while quality == "best" and len(recorded) > 1 and 4 * sum(map(len, recorded)) > sum(map(len, episodes)):
            recorded.pop()
        episodes += [replace(episode, quality=quality, masks=(quality,)) for episode in recorded]
    return Dataset(episodes, spec)
