"""Record a million steps with the policy that one of D4RL's medium-v2 files carries.

python scripts/collect_medium.py hopper_medium-v2.hdf5 runs/data/hopper-medium.hdf5

The result follows D4RL's recipe but is not D4RL's data: today's physics differs, and the policy scores less in it.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

import dtkit as dt
from dtkit.data.rollouts import Actor, episode_seeds, roll_out
from dtkit.records.episodes import Running

STEPS = 1_000_000


def collect(source: Path) -> dt.Dataset:
    spec = dt.load(source).spec
    with h5py.File(source) as file:
        stored = file["metadata/policy"]
        names = ("fc0", "fc1", "last_fc", "last_fc_log_std")
        layers = {name: (stored[name]["weight"][()].T, stored[name]["bias"][()]) for name in names}
    rng = np.random.default_rng(0)

    def layer(name: str, inputs: np.ndarray) -> np.ndarray:
        return inputs @ layers[name][0] + layers[name][1]

    def actor_for(batch: slice) -> Actor:
        def act(running: Running) -> np.ndarray:
            hidden = layer("fc1", layer("fc0", running.observations).clip(min=0)).clip(min=0)
            deviation = np.exp(layer("last_fc_log_std", hidden).clip(-20, 2))
            return np.tanh(rng.normal(layer("last_fc", hidden), deviation)).astype(np.float32)

        return act

    episodes: list[dt.Episode] = []
    while (steps := sum(map(len, episodes))) < STEPS:
        # Each call starts its workers afresh, so ask at once for as many episodes as seem to be missing.
        count = 128 + (STEPS - steps) * len(episodes) // max(steps, 1)
        episodes += roll_out(spec, actor_for, episode_seeds("generation", len(episodes), count), label="Recording")
    kept = episodes[: np.searchsorted(np.cumsum([*map(len, episodes)]), STEPS) + 1]
    labels = {"quality": "medium", "origin": "generated", "source": f"{spec.task.name}-medium"}
    return dt.Dataset([replace(each, name=f"demo_{n}", **labels) for n, each in enumerate(kept)], spec)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    data = collect(arguments.source)
    data.save(arguments.out)
    print(f"{data}, mean return {data.returns.mean():.0f}")
