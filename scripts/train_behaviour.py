"""Train the ladders of behaviour policies that record hopper-mixed and walker2d-mixed.

    pip install -e '.[behaviour]'
    python scripts/train_behaviour.py train hopper
    python scripts/train_behaviour.py pick hopper

`train` keeps snapshots of one PPO run. `pick` scores them and writes five, poor to good, into the package.
"""

import argparse
from pathlib import Path

import gymnasium
import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from dtkit.data import ladders
from dtkit.sim.tasks import WALKERS, find_task

SNAPSHOT_STEPS = 8 * 512 * 12
# The steps over which the learning rate decays, and the step at which training stops.
SCHEDULES = {"hopper": (2_000_000, 2_000_000), "walker2d": (4_000_000, 1_100_000)}
SHARES = (0.07, 0.15, 0.27, 0.42, 1.0)  # of the best snapshot's return, for each rung


def weights(model: PPO, env: VecNormalize) -> dict[str, np.ndarray]:
    policy = model.policy
    layers = [policy.mlp_extractor.policy_net[0], policy.mlp_extractor.policy_net[2], policy.action_net]
    arrays = {"mean": env.obs_rms.mean, "scale": np.sqrt(env.obs_rms.var + env.epsilon)}
    arrays["deviation"] = policy.log_std.detach().exp().numpy()
    for index, layer in enumerate(layers):
        arrays[f"weight{index}"] = layer.weight.detach().numpy()
        arrays[f"bias{index}"] = layer.bias.detach().numpy()
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def train(task: str, folder: Path) -> None:
    steps, stop = SCHEDULES[task]
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    env = VecNormalize(make_vec_env(lambda: gymnasium.make(WALKERS[task]), n_envs=8, seed=0))
    model = PPO(
        "MlpPolicy",
        env,
        n_steps=512,
        batch_size=256,
        learning_rate=lambda _: 5e-4 * max(0.05, 1 - env.obs_rms.count / steps),
        policy_kwargs={"log_std_init": -0.7},
        seed=0,
        device="cpu",
    )
    folder.mkdir(parents=True, exist_ok=True)
    while model.num_timesteps < stop:
        model.learn(SNAPSHOT_STEPS, reset_num_timesteps=False)
        save_file(weights(model, env), folder / f"{model.num_timesteps:08d}.safetensors")
        print(model.num_timesteps, round(np.mean([e["r"] for e in model.ep_info_buffer])), flush=True)


def pick(task: str, folder: Path) -> None:
    snapshots = [load_file(path) for path in sorted(folder.glob("*.safetensors"))]
    played = [ladders.play(find_task(task), snapshot, range(10)) for snapshot in snapshots]
    returns = np.array([np.mean([episode.total for episode in episodes]) for episodes in played])
    stored = {}
    for quality, share in zip(ladders.RUNGS, SHARES, strict=True):
        index = np.abs(returns - share * returns.max()).argmin()
        length = np.array([np.mean([len(episode) for episode in played[index]])])
        stored |= {f"{quality}.{name}": array for name, array in (snapshots[index] | {"length": length}).items()}
        print(f"{quality}: snapshot {index}, return {returns[index]:.0f}, {length[0]:.0f} steps")
    save_file(stored, ladders.FOLDER / f"{task}.safetensors")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["train", "pick"])
    parser.add_argument("task", choices=WALKERS)
    arguments = parser.parse_args()
    {"train": train, "pick": pick}[arguments.command](arguments.task, Path("runs/behaviour") / arguments.task)
