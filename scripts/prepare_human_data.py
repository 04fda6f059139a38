"""Write the files that the studies on human data read, into runs/data/.

    python scripts/prepare_human_data.py                        # from the downloads
    python scripts/prepare_human_data.py --square FILE --pusht STORE

square-human     robomimic's 200 proficient-human Square episodes
square-50        the first 50 of them
square-mixed     all 200, and three times as many that a noisy learner recorded as it trained on them
pusht-90         the episodes that Diffusion Policy trains on
pusht-116        the others
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import dtkit as dt

FOLDER = Path("runs/data")
# Plain BC with a Gaussian over each action. Like SAC's checkpoints in robomimic, it samples as it records.
PLAIN = {"use_offsets": False, "mirror": False, "observation_noise": 0.06, "width": 128, "batch": 256}
LEARNER = dt.Config.preset("bc", head="gaussian", chunk=1, steps=5000, seed=100, **PLAIN)
CHECKPOINTS = (300, 1000, 5000)
LEARNER_HORIZON = 250


def learner_episodes(human: dt.Dataset) -> dt.Dataset:
    recorded = []

    def record(policy: dt.Policy) -> None:
        if policy.step in CHECKPOINTS:
            options = {"seed": policy.step, "temperature": 1, "horizon": LEARNER_HORIZON}
            recorded.append(dt.collect(human.task, policy, len(human), quality=f"step {policy.step}", **options))

    with tempfile.TemporaryDirectory() as folder:
        dt.train(human, LEARNER, folder, on_log=record)
    return sum(recorded[1:], recorded[0]).labelled(origin="generated", source="learner")


def diffusion_policy_split(episodes: int) -> np.ndarray:
    """Its sampler's choice under its seed of 42: 4 episodes to validate on, then 90 of the rest."""
    rest = np.setdiff1d(np.arange(episodes), np.random.default_rng(42).choice(episodes, 4, replace=False))
    return np.isin(np.arange(episodes), rest[np.random.default_rng(42).choice(len(rest), 90, replace=False)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--square", default="robomimic/square-ph")
    parser.add_argument("--pusht", default="diffusion-policy/pusht")
    arguments = parser.parse_args()
    square = dt.load(arguments.square).labelled(quality="human")
    pusht = dt.load(arguments.pusht, task="pusht").labelled(quality="human")
    chosen = diffusion_policy_split(len(pusht))
    files = {
        "square-human": square,
        "square-50": square[:50],
        "square-mixed": square + learner_episodes(square),
        "pusht-90": pusht[chosen],
        "pusht-116": pusht[~chosen],
    }
    for name, data in files.items():
        data.save(FOLDER / f"{name}.hdf5", overwrite=True)
        print(name, data.table().groupby("quality", sort=False)[["steps", "success"]].mean(), sep="\n")
