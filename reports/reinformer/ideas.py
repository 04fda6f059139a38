"""The variant in docs/environments.md."""

import torch
from torch import nn


class Reinformer(nn.Module):
    def __init__(self, config, actions, features):
        super().__init__()
        self.best = nn.Sequential(nn.Linear(features, 128), nn.GELU(), nn.Linear(128, 1))

    def batch_loss(self, model, batch):
        wanted = model.return_scale(batch.window.return_to_go)
        error = wanted - self.best(model.states(batch.window))[..., 0].float()
        return model.loss(batch) + (torch.where(error > 0, 0.99, 0.01) * error**2).mean()

    def before_acting(self, model, window):
        best = self.best(model.states(window))[..., 0]
        return window._replace(return_to_go=model.return_scale.invert(best))
