"""A researcher's own code: an environment with named observations and a success flag, a reward and a method."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from torch import nn


class Reach(gymnasium.Env):
    action_space = Box(-1, 1, (2,))

    def __init__(self, camera=False):
        parts = {"hand": Box(-2, 2, (2,)), "goal": Box(-2, 2, (2,))}
        self.camera = camera
        self.observation_space = Dict(parts | ({"top": Box(0, 255, (32, 32, 3), np.uint8)} if camera else {}))

    def observe(self):
        return {"hand": self.hand.copy(), "goal": self.goal} | ({"top": self.render()} if self.camera else {})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        return self.observe(), {}

    def step(self, action):
        self.hand = (self.hand + 0.2 * np.clip(action, -1, 1)).clip(-1, 1)
        success = bool(np.linalg.norm(self.goal - self.hand) < 0.15)
        return self.observe(), success - 1.0, success, False, {"success": success}

    def render(self):
        picture = np.zeros((32, 32, 3), np.uint8)
        for channel, point in enumerate((self.hand, self.goal)):
            x, y = (14 * point + 16).astype(int)
            picture[y - 2 : y + 2, x - 2 : x + 2, channel] = 255
        return picture


def make(limit=30):
    return gymnasium.wrappers.TimeLimit(Reach(), limit)


def make_seen():
    return gymnasium.wrappers.TimeLimit(Reach(camera=True), 30)


def operator(observation, speed=1.0):
    way = observation["goal"] - observation["hand"]
    return speed * way / np.linalg.norm(way)


def bonus(dense, success, step, observation, action):
    return dense + 5 * success


class Noisy(nn.Module):
    """Predicts the best return from a state, and asks for it. It draws from every generator there is."""

    def __init__(self, config, actions, features):
        super().__init__()
        self.best = nn.Linear(features, 1)

    def batch_loss(self, model, batch):
        guess = self.best(model.states(batch.window))[..., 0] + 0.01 * (np.random.randn() + torch.randn(()))
        return model.loss(batch) + (guess - batch.window.return_to_go).square().mean()

    def before_acting(self, model, window):
        return window._replace(return_to_go=self.best(model.states(window))[..., 0])
