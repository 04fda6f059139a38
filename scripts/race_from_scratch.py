"""Stable-Baselines3 from nothing on Hopper, with its default settings, for as long as practice took.

python scripts/race_from_scratch.py SAC 400    # seconds of one core
"""

import argparse
import time
from typing import Any

import gymnasium
import stable_baselines3
import torch
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("learner", choices=["SAC", "PPO"])
    parser.add_argument("seconds", type=float)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = getattr(stable_baselines3, arguments.learner)("MlpPolicy", "Hopper-v4", seed=10, device="cpu")
    end = time.process_time() + arguments.seconds

    def has_time(*scopes: Any) -> bool:
        return time.process_time() < end

    model.learn(10**9, has_time)
    mean, deviation = evaluate_policy(model, Monitor(gymnasium.make("Hopper-v4")), 20)
    print(
        f"{arguments.learner}: {mean:.0f} (deviation {deviation:.0f}, 20 episodes) after {model.num_timesteps:,} steps"
    )
