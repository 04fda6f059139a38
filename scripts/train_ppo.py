"""Train the behaviour policies that record hopper-mixed and walker2d-mixed.

    pip install -e '.[behaviour]'
    python scripts/train_ppo.py hopper long
    python scripts/train_ppo.py hopper short

Each command trains one PPO run, scores its snapshots, and writes its policies into the package. The long run gives
the best policy and the short one the other four. They learn different gaits. With policies from a single run, plain BC
averages the noise out of one gait and nearly matches the best policy.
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

from dtkit.demos import walkers
from dtkit.demos.checkpoints import FOLDER
from dtkit.tasks.finding import find_spec

SNAPSHOT_STEPS = {"long": 8 * 512 * 12, "short": 8 * 512 * 3}
DECAY_STEPS = {"hopper": 2_000_000, "walker2d": 4_000_000}  # of the learning rate
SEEDS = {"long": 0, "short": 1}
STOPS = {"hopper": 2_000_000, "walker2d": 1_100_000}
# The return that each policy should have. Infinity takes the best snapshot.
RETURNS = {"long": {"best": np.inf}, "short": {"poor": 300, "weak": 600, "fair": 950, "good": 1400}}


def weights(model: PPO, env: VecNormalize) -> dict[str, np.ndarray]:
    policy = model.policy
    layers = [policy.mlp_extractor.policy_net[0], policy.mlp_extractor.policy_net[2], policy.action_net]
    arrays = {"mean": env.obs_rms.mean, "scale": np.sqrt(env.obs_rms.var + env.epsilon)}
    arrays["deviation"] = policy.log_std.detach().exp().numpy()
    for index, layer in enumerate(layers):
        arrays[f"weight{index}"] = layer.weight.detach().numpy()
        arrays[f"bias{index}"] = layer.bias.detach().numpy()
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def train(task: str, run: str, folder: Path) -> None:
    steps, stop, seed = DECAY_STEPS[task], STOPS[task], SEEDS[run]
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    env = VecNormalize(make_vec_env(lambda: gymnasium.make(find_spec(task).task.env), n_envs=8, seed=seed))
    model = PPO(
        "MlpPolicy",
        env,
        n_steps=512,
        batch_size=256,
        learning_rate=lambda _: 5e-4 * max(0.05, 1 - env.obs_rms.count / steps),
        policy_kwargs={"log_std_init": -0.7},
        seed=seed,
        device="cpu",
    )
    folder.mkdir(parents=True, exist_ok=True)
    reached = 0.0
    while model.num_timesteps < stop and reached < max(RETURNS[run].values()):
        model.learn(SNAPSHOT_STEPS[run], reset_num_timesteps=False)
        save_file(weights(model, env), folder / f"{model.num_timesteps:08d}.safetensors")
        reached = np.mean([episode["r"] for episode in model.ep_info_buffer])
        print(model.num_timesteps, round(reached), flush=True)


def pick(task: str, run: str, folder: Path) -> None:
    snapshots = [load_file(path) for path in sorted(folder.glob("*.safetensors"))]
    played = [walkers.play(find_spec(task), snapshot, range(10)) for snapshot in snapshots]
    returns = np.array([np.mean([episode.total for episode in episodes]) for episodes in played])
    path = FOLDER / f"{task}.safetensors"
    stored = load_file(path) if path.exists() else {}
    for quality, wanted in RETURNS[run].items():
        index = np.abs(returns - min(wanted, returns.max())).argmin()
        length = np.array([np.mean([len(episode) for episode in played[index]])])
        stored |= {f"{quality}.{name}": array for name, array in (snapshots[index] | {"length": length}).items()}
        print(f"{quality}: snapshot {index}, return {returns[index]:.0f}, {length[0]:.0f} steps")
    save_file({name: array.copy() for name, array in stored.items()}, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=STOPS)
    parser.add_argument("run", choices=SEEDS)
    arguments = parser.parse_args()
    folder = Path("runs/behaviour") / f"{arguments.task}-{arguments.run}"
    train(arguments.task, arguments.run, folder)
    pick(arguments.task, arguments.run, folder)
