"""A linear correction to a frozen model's actions, improved by natural policy gradient (Kakade, 2001).

At each decision the correction is W x + noise, where x holds what the model saw, thought and meant to do. It is added
to the whole chunk. For a linear Gaussian policy the natural gradient is a ridge regression, of each decision's noise
times its advantage on x. So an update has no learning rate: its size is set by how far it moves the actions.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from scipy.signal import lfilter
from torch import Tensor, nn

from dtkit.episodes import Episode
from dtkit.method.actor import Actor, Slots
from dtkit.method.features import Chunks
from dtkit.method.heads import Noise
from dtkit.method.model import DecisionTransformer
from dtkit.method.windows import Steps, last_step

NOISE = 0.3  # as a share of the actions' deviation, where each step has its own
LOGIT_NOISE = 1.0  # where actions are choices
KL = 0.1  # between the policies before and after an update, for one decision
RIDGE = 0.05
DISCOUNT, TRACE = 0.993, 0.93  # for each step, in generalised advantage estimation (Schulman et al., 2016)
CRITIC_WIDTH, CRITIC_STEPS, CRITIC_BATCH = 128, 300, 256

Inputs = Float[Tensor, "decision input"]
PerDecision = Float[np.ndarray, " decision"]


def _discounted(values: PerDecision, factor: float) -> PerDecision:
    return lfilter([1], [1, -factor], values[::-1])[::-1]


def action_deviation(model: DecisionTransformer, episodes: Sequence[Episode]) -> float:
    """Of all the actions' parts together, in the model's units."""
    device = model.device
    actions, observations = (
        torch.from_numpy(np.concatenate([getattr(episode, name) for episode in episodes])).to(device)
        for name in ("actions", "observations")
    )
    return float(model.features.scaled(actions[:, None], observations).var(0, correction=0).mean().sqrt())


class Explorer(Actor):
    """Acts with the correction, and keeps each episode's decisions. `strengths` scale W, one for each episode."""

    def __init__(self, residual: "Residual", strengths: Sequence[float], *given: Any) -> None:
        super().__init__(residual.model, *given)
        self.residual = residual
        self.strengths = torch.tensor(strengths, dtype=torch.float32)
        self.decisions: list[list[Tensor]] = [[] for _ in strengths]  # each is the inputs, then the noise
        self.plans: list[list[np.ndarray]] = [[] for _ in strengths]  # the actions that it meant to take

    def _choose(self, slots: Slots, window: Steps, noise: Noise | None) -> Chunks:
        model, residual = self.model, self.residual
        hidden, chunks = model.intend(window, noise, self.temperature)
        states = last_step(model.features.observations(window), window)[:, 0].clamp(-5, 5)
        inputs = torch.cat([hidden, states, chunks[:, : self.config.execute].mean(1)], 1).cpu()
        draws = np.stack([self.rngs[slot].standard_normal(self.shape.actions, np.float32) for slot in slots])
        explored = torch.from_numpy(draws)
        chunks = chunks + (residual.deviation * self.strengths[slots, None] * residual.mean(inputs))[:, None].to(chunks)
        meant = model.in_data_units(chunks, window)[:, : self.config.execute].cpu().numpy()
        for slot, row, plan in zip(slots, torch.cat([inputs, explored], 1), meant, strict=True):
            self.decisions[slot].append(row)
            self.plans[slot].append(plan.argmax(-1) if self.shape.discrete else plan)
        return model.in_data_units(chunks + residual.deviation * explored[:, None].to(chunks), window)


class Residual:
    """Its own sums are small, and stay on the CPU."""

    def __init__(self, model: DecisionTransformer, episodes: Sequence[Episode]) -> None:
        self.model = model
        self.execute = model.config.execute
        # Noise that is held for a chunk carries further than noise that changes at every step.
        scale = LOGIT_NOISE if model.shape.discrete else NOISE * action_deviation(model, episodes)
        self.deviation = scale / self.execute ** (2 / 3)
        size = model.config.width + model.features.observation_size + model.shape.actions
        self.mean = nn.Linear(size, model.shape.actions).requires_grad_(False)  # in units of the noise
        self.mean.weight.zero_()
        self.mean.bias.zero_()
        width = CRITIC_WIDTH
        self.critic = nn.Sequential(
            nn.Linear(size + 1, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, 1),
            nn.Flatten(0),
        )
        self.adamw = torch.optim.AdamW(self.critic.parameters(), 1e-3, weight_decay=0.1, fused=True)
        self.centre, self.spread = math.nan, math.nan  # of the first batch's discounted returns

    def update(self, decisions: list[list[Tensor]], episodes: Sequence[Episode]) -> None:
        """From the decisions of an `Explorer`, and the episodes that they led to."""
        rows = torch.stack([row for episode in decisions for row in episode])
        inputs, noise = rows.split([self.mean.in_features, self.mean.out_features], 1)
        starts = [np.arange(0, len(episode), self.execute) for episode in episodes]
        rewards = [np.add.reduceat(episode.rewards, each) for episode, each in zip(episodes, starts, strict=True)]
        clock = torch.from_numpy(np.concatenate(starts) / self.model.shape.horizon).float()
        timed = torch.cat([inputs, clock[:, None]], 1)

        if math.isnan(self.centre):
            returns = np.concatenate([_discounted(each, DISCOUNT**self.execute) for each in rewards])
            self.centre, self.spread = returns.mean(), returns.std() or 1.0
            self._fit_critic(timed, returns)
        advantages, values = self._advantages(timed, rewards)
        self._step(inputs, noise, advantages)
        self._fit_critic(timed, values + advantages)  # afterwards, so that it cannot explain this batch's noise away

    @torch.no_grad()
    def _advantages(self, timed: Inputs, rewards: list[PerDecision]) -> tuple[PerDecision, PerDecision]:
        discount = DISCOUNT**self.execute
        values = self.critic(timed).numpy() * self.spread + self.centre
        advantages = []
        for earned, expected in zip(rewards, np.split(values, np.cumsum([*map(len, rewards)])), strict=False):
            surprises = earned + discount * np.append(expected[1:], 0) - expected
            advantages.append(_discounted(surprises, discount * TRACE**self.execute))
        return np.concatenate(advantages), values

    def _fit_critic(self, timed: Inputs, returns: PerDecision) -> None:
        targets = torch.from_numpy((returns - self.centre) / self.spread).float()
        for batch in torch.randint(len(timed), (CRITIC_STEPS, CRITIC_BATCH)):
            self.adamw.zero_grad()
            nn.functional.mse_loss(self.critic(timed[batch]), targets[batch]).backward()
            self.adamw.step()

    def _step(self, inputs: Inputs, noise: Float[Tensor, "decision action"], advantages: PerDecision) -> None:
        centre, spread = inputs.mean(0), inputs.std(0, correction=0) + 1e-3
        design = nn.functional.pad((inputs - centre) / spread, (0, 1), value=1).double()
        fisher = design.T @ design / len(design) + RIDGE * torch.eye(design.shape[1])
        gradient = design.T @ (noise * torch.from_numpy(advantages - advantages.mean())[:, None]) / len(design)
        direction = torch.linalg.solve(fisher, gradient)
        divergence = (design @ direction).square().sum(1).mean() / 2
        if divergence > 0:
            step = (direction * (KL / divergence).sqrt()).float()
            self.mean.weight.add_((step[:-1] / spread[:, None]).T)
            self.mean.bias.add_(step[-1] - (centre / spread) @ step[:-1])
