"""Score the default on Push-T as a user's own task: the agent and the block's eight corners, with nothing declared.

python scripts/pusht_corners.py [SEED ...]      # after scripts/prepare_human_data.py
"""

import sys

import gymnasium
import numpy as np
from jaxtyping import Float

import dtkit as dt
from dtkit.records.rewards import Shortfall
from dtkit.support.intervals import mean_interval
from dtkit.tasks.pusht import TEE

EPISODES = 200


def corners(states: Float[np.ndarray, "*steps 5"]) -> Float[np.ndarray, "*steps 18"]:
    block = states[..., 2:3] + 1j * states[..., 3:4] + TEE * np.exp(1j * states[..., 4:5])
    return np.concatenate([states[..., :2], block.real, block.imag], -1, dtype=np.float32)


def make() -> gymnasium.Env:
    space = gymnasium.spaces.Box(-np.inf, np.inf, (18,))
    return gymnasium.wrappers.TransformObservation(dt.make_env("pusht"), corners, space)


def recordings() -> dt.Dataset:
    human = dt.load("runs/data/pusht-90.hdf5")
    seen, actions, rewards = zip(
        *((corners(each.observations), each.actions, each.dense) for each in human), strict=True
    )
    return dt.relabel(dt.Dataset.from_arrays(seen, actions, rewards, task=make), Shortfall())


def score(policy: dt.Policy) -> float:
    episodes = dt.evaluate(policy, episodes=EPISODES, seed=policy.config.seed, horizon=300).episodes
    return float(np.mean([episode.dense.max() for episode in episodes]))


if __name__ == "__main__":
    data, seeds = recordings(), [int(seed) for seed in sys.argv[1:]] or [23, 24, 25]
    scores = np.array([score(dt.train(data, dt.Config(seed=seed))) for seed in seeds])
    print(f"Each seed: {scores.round(3)}. Mean {scores.mean():.3f}, interval {np.round(mean_interval(scores), 3)}.")
