"""Train the learner whose checkpoints record an arm dataset's machine episodes.

    pip install -e '.[behaviour]'
    python scripts/train_sac.py lift

As in robomimic, it is SAC on the dense reward, in episodes of 150 steps, saved at even intervals. Lift is learned
from nothing. For Can and Square, scripted demonstrations fill the replay buffer and add a cloning loss to the
actor's (Nair et al., 2018).
"""

import argparse
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from safetensors.numpy import save_file
from stable_baselines3 import SAC
from torch.nn import functional

import dtkit as dt
from dtkit.data.rollouts import episode_seeds
from dtkit.demos import arms
from dtkit.demos.checkpoints import FOLDER, Weights
from dtkit.demos.operators import CanOperator, LiftOperator, Operator, SquareOperator
from dtkit.records.episodes import Episode

DISCOUNT = 0.97
CLONING_WEIGHT = 100


class Plan(NamedTuple):
    operator: type[Operator]
    checkpoints: int  # robomimic has 5 for Lift and 13 for Can
    interval: int  # simulator steps
    train_freq: int  # simulator steps for each update
    seeded: bool


PLANS = {
    "lift": Plan(LiftOperator, 5, 20_000, train_freq=1, seeded=False),
    "can": Plan(CanOperator, 13, 5000, train_freq=1, seeded=True),
    "square": Plan(SquareOperator, 13, 3000, train_freq=2, seeded=True),
}


class Practice(gymnasium.Wrapper):
    """Standardised observations, in episodes that go on after a success."""

    def __init__(self, task: str, demonstrations: list[Episode]) -> None:
        super().__init__(dt.make_env(task, horizon=arms.MACHINE_STEPS))
        observations = np.concatenate([episode.observations for episode in demonstrations])
        # Rounded now as they will be stored. A learner strays where the demonstrations never vary.
        self.mean = observations.mean(0).astype(np.float16)
        self.scale = observations.std(0).clip(min=0.05).astype(np.float16)

    def standardise(self, observation: np.ndarray) -> np.ndarray:
        return (observation - self.mean) / self.scale

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self.succeeded = False
        return self.standardise(observation), info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, success, truncated, _ = self.env.step(action)
        self.succeeded |= success
        return self.standardise(observation), reward, False, truncated, {"is_success": self.succeeded}


def seed_with(demonstrations: list[Episode], model: SAC, env: Practice) -> None:
    for episode in demonstrations:
        seen = env.standardise(np.vstack([episode.observations, episode.final_observation]))
        for step, (action, reward) in enumerate(zip(episode.actions, episode.dense, strict=True)):
            done = episode.successes[step]  # a demonstration stops here, so it is paid for staying at once
            reward = reward / (1 - DISCOUNT) if done else reward
            model.replay_buffer.add(seen[step], seen[step + 1], action, reward, done, [{}])
    observations = torch.tensor(env.standardise(np.concatenate([each.observations for each in demonstrations])))
    actions = torch.tensor(np.concatenate([each.actions for each in demonstrations]))

    @torch.enable_grad()
    def add_cloning_gradient(*_: Any) -> None:
        batch = torch.randint(len(actions), [model.batch_size])
        likeliest = model.actor(observations[batch], deterministic=True)
        (CLONING_WEIGHT * functional.mse_loss(likeliest, actions[batch])).backward()

    model.actor.optimizer.register_step_pre_hook(add_cloning_gradient)


@torch.no_grad()
def weights(model: SAC, env: Practice) -> Weights:
    actor = model.actor
    arrays = {"mean": env.mean, "scale": env.scale}
    for index, layers in enumerate([[actor.latent_pi[0]], [actor.latent_pi[2]], [actor.mu, actor.log_std]]):
        arrays[f"weight{index}"] = torch.cat([layer.weight for layer in layers]).half().numpy()
        arrays[f"bias{index}"] = torch.cat([layer.bias for layer in layers]).half().numpy()
    return arrays


def train(task: str) -> None:
    plan = PLANS[task]
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    demonstrations = arms.operate(plan.operator, "proficient", episode_seeds("collection", 0, 100))
    env = Practice(task, demonstrations)
    model = SAC(
        "MlpPolicy",
        env,
        learning_rate=1e-3,
        learning_starts=1000,
        gamma=DISCOUNT,
        tau=0.01,
        train_freq=plan.train_freq,
        policy_kwargs={"net_arch": [128, 128], "optimizer_kwargs": {"fused": True}},
        stats_window_size=20,
        seed=0,
        device="cpu",
    )
    if plan.seeded:
        seed_with(demonstrations, model, env)
    stored = {}
    for _ in range(plan.checkpoints):
        model.learn(plan.interval, reset_num_timesteps=False)
        stored |= {f"{model.num_timesteps:07d}.{name}": array for name, array in weights(model, env).items()}
        save_file(stored, FOLDER / f"{task}.safetensors")
        print(f"step {model.num_timesteps}: {np.mean(model.ep_success_buffer):.0%} of the last 20 succeed", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=PLANS)
    train(parser.parse_args().task)
