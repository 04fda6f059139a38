"""Train the ladders of behaviour policies that record hopper-mixed and walker2d-mixed.

    pip install -e '.[behaviour]'
    python scripts/train_behaviour.py train hopper --steps 2000000
    python scripts/train_behaviour.py pick hopper

`train` keeps snapshots of one PPO run. `pick` scores them and writes five, poor to good, into the package.
"""

import argparse
from pathlib import Path

import gymnasium
import numpy as np
import torch
from safetensors.numpy import save_file
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

ENVS = {"hopper": "Hopper-v4", "walker2d": "Walker2d-v4"}
SNAPSHOT_STEPS = 8 * 512 * 12


def weights(model: PPO, env: VecNormalize) -> dict[str, np.ndarray]:
    policy = model.policy
    layers = [policy.mlp_extractor.policy_net[0], policy.mlp_extractor.policy_net[2], policy.action_net]
    arrays = {"mean": env.obs_rms.mean, "scale": np.sqrt(env.obs_rms.var + env.epsilon)}
    arrays["deviation"] = policy.log_std.detach().exp().numpy()
    for index, layer in enumerate(layers):
        arrays[f"weight{index}"] = layer.weight.detach().numpy()
        arrays[f"bias{index}"] = layer.bias.detach().numpy()
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def train(task: str, steps: int, folder: Path) -> None:
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    env = VecNormalize(make_vec_env(lambda: gymnasium.make(ENVS[task]), n_envs=8, seed=0))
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
    while model.num_timesteps < steps:
        model.learn(SNAPSHOT_STEPS, reset_num_timesteps=False)
        save_file(weights(model, env), folder / f"{model.num_timesteps:08d}.safetensors")
        print(model.num_timesteps, round(np.mean([e["r"] for e in model.ep_info_buffer])), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["train", "pick"])
    parser.add_argument("task", choices=ENVS)
    parser.add_argument("--steps", type=int, default=2_000_000)
    arguments = parser.parse_args()
    snapshots = Path("runs/behaviour") / arguments.task
    train(arguments.task, arguments.steps, snapshots)
