"""What a real arm meets, along a LeRobot dataset's own readings: a plan's time on one core, and its joins.

python scripts/benchmark_acting.py FOLDER
"""

import sys
import time

import numpy as np
import torch

import dtkit as dt

CAMERAS, SHAPE = ("top", "wrist"), (480, 640, 3)


def replay(policy: dt.Policy, observations: list) -> tuple[np.ndarray, np.ndarray]:
    """The actions, and the milliseconds of processor time that each took."""
    policy.reset(seed=0)
    actions, times = [], [time.process_time()]
    for observation in observations:
        actions.append(policy.act(observation))
        times.append(time.process_time())
    return np.array(actions), 1000 * np.diff(times)


def joins(data: dt.Dataset, steps: int) -> None:
    policy = dt.train(dt.relabel(data, dt.Progress()), dt.Config(steps=steps))
    recorded = np.concatenate([np.abs(np.diff(episode.actions, axis=0)) for episode in data])
    every = policy.config.execute
    changes = [np.abs(np.diff(replay(policy, each.observations)[0], axis=0))[every - 1 :: every] for each in data[:10]]
    changes, limits = np.concatenate(changes), np.percentile(recorded, 99, axis=0)
    by_joint = (changes.max(0)[limits > 0] / limits[limits > 0]).max()
    whole = np.linalg.norm(changes, axis=1).max() / np.percentile(np.linalg.norm(recorded, axis=1), 99)
    print(f"After {steps} steps of training, the largest of {len(changes)} joins is {by_joint:.2f} of its joint's")
    print(f"99th-percentile step, and {whole:.2f} of the whole arm's.")


def planning(data: dt.Dataset) -> None:
    """The pictures are noise, which takes as long as any other."""
    rng, states = np.random.default_rng(0), data[0].observations
    seen = {"state": states} | {
        camera: rng.integers(256, size=(len(states), 84, 84, 3), dtype="u1") for camera in CAMERAS
    }
    policy = dt.train(dt.Dataset.from_arrays([seen], [data[0].actions]), dt.Config(steps=2))
    picture = rng.integers(256, size=SHAPE, dtype="u1")
    for name, given in (
        ("bytes", picture),
        ("lerobot-rollout's floats", np.float32(picture.transpose(2, 0, 1) / 255).copy()),
    ):
        _, times = replay(policy, [{"state": state} | dict.fromkeys(CAMERAS, given) for state in states])
        plans = times[:: policy.config.execute][1:]
        print(f"A plan from two pictures, as {name}: median {np.median(plans):.1f} ms, worst {plans.max():.1f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    recordings = dt.load(sys.argv[1])
    planning(recordings)
    joins(recordings, 300)
