"""How a correction learns from noisy episodes. A critic says how much better than usual each decision turned out.

A policy that decides at every step makes many decisions, each of little effect. Its correction is linear, and follows
the natural policy gradient (Kakade, 2001), which is then a ridge regression of the noise times the advantage.

A policy that takes chunks makes few, each of much effect. A second critic learns the advantage of any shift from all
recent decisions, and the correction climbs it, as in deterministic policy gradients (Silver et al., 2014).
"""

import copy
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.signal import lfilter
from torch import Tensor, nn

from dtkit.practice.correction import Correction, Inputs, small_network

DISCOUNTS = (0.993, 0.985)  # for each decision: of one step, and of a chunk
TRACE = 0.93  # for each step, in generalised advantage estimation (Schulman et al., 2016)
WINNING = 0.5  # added for reaching the goal, in deviations of the return. A near miss may earn almost as much.
MEMORY = 48_000  # decisions
BATCH, WEIGHT_DECAY = 256, 0.1
CRITIC_STEPS, CRITIC_RATE = 300, 1e-3
AVERAGING = 0.8  # the share of its weights that the model's correction keeps at an update. The rest is the learner's.
# Natural policy gradient
KL = 0.05  # between the policies before and after an update, for one decision
RIDGE = 0.05
# Climbing a critic
CLIMB_STEPS, CLIMB_RATE = 200, 3e-4
SIZE_COST, CHANGE_COST = 0.006, 0.03  # of a shift's square, in deviations of the advantage. A critic is wrong far out.

PerDecision = Float[Tensor, " decision"]
Shifts = Float[Tensor, "decision action"]  # in units of the noise


class Decisions(NamedTuple):
    """Of episodes laid end to end."""

    inputs: Inputs
    shifts: Shifts  # with their noise
    rewards: PerDecision  # of the steps until the next
    clock: PerDecision  # the share of the horizon that has passed
    is_last: Bool[Tensor, " decision"]
    wins: Bool[Tensor, " decision"]  # it reaches the goal

    @property
    def timed(self) -> Inputs:
        return torch.cat([self.inputs, 3 * self.clock[:, None]], 1)  # to a deviation of about 1

    def discounted(self, values: PerDecision, factor: float) -> PerDecision:
        """The sum from each decision to its episode's end."""
        episodes = np.split(values.numpy(), self.is_last.nonzero()[:-1, 0].numpy() + 1)
        return torch.tensor(np.concatenate([lfilter([1], [1, -factor], each[::-1])[::-1] for each in episodes])).float()

    def then(self, later: Self) -> Self:
        return type(self)(*(torch.cat(parts)[-MEMORY:] for parts in zip(self, later, strict=True)))


def _descend(network: nn.Module, rate: float, steps: int, size: int, loss: Callable[[Tensor], Tensor]) -> None:
    """`loss` gets the indices of a batch, out of `size`."""
    adamw = torch.optim.AdamW(network.parameters(), rate, weight_decay=WEIGHT_DECAY, fused=True)
    for batch in torch.randint(size, (steps, BATCH)):
        adamw.zero_grad()
        loss(batch).mean().backward(inputs=list(network.parameters()))
        adamw.step()


def _regress(critic: nn.Module, inputs: Inputs, targets: PerDecision, steps: int) -> None:
    _descend(critic, CRITIC_RATE, steps, len(inputs), lambda batch: (critic(inputs[batch])[:, 0] - targets[batch]) ** 2)


class Learner(nn.Module):
    """Its sums are small, and stay on the CPU."""

    centre: Tensor
    spread: Tensor

    def __init__(self, correction: Correction, actions: int, execute: int) -> None:
        super().__init__()
        self.is_linear = correction.is_linear
        self.discount = DISCOUNTS[not self.is_linear]
        self.trace = TRACE**execute
        self.network = copy.deepcopy(correction.network).cpu()
        self.value = small_network(correction.size + 1, 1)
        self.advantage = small_network(correction.size + 1 + actions, 1)
        self.memory: Decisions | None = None
        for name in ("centre", "spread"):  # of the first batch's discounted returns
            self.register_buffer(name, torch.zeros(()))

    def update(self, latest: Decisions, correction: Correction) -> None:
        """Learn from a batch of episodes, and move `correction` toward the result."""
        is_first = self.memory is None
        self.memory = memory = latest if self.memory is None else self.memory.then(latest)
        if is_first:
            returns = latest.discounted(latest.rewards, self.discount)
            self.centre, self.spread = returns.mean(), returns.std(correction=0).clamp(min=1e-6)
            _regress(self.value, latest.timed, (returns - self.centre) / self.spread, CRITIC_STEPS // 3)
        if self.is_linear:  # before the critic learns this batch, and explains its noise away
            self._natural_step(latest)
        values, advantages = self._judge(memory)
        _regress(self.value, memory.timed, values + advantages, CRITIC_STEPS)
        if not self.is_linear:
            self._climb(memory)
        for mean, weight in zip(correction.network.parameters(), self.network.parameters(), strict=True):
            mean.data.lerp_(weight.data.to(mean), 1 - AVERAGING)

    @torch.no_grad()
    def _judge(self, decisions: Decisions) -> tuple[PerDecision, PerDecision]:
        """Each one's value and advantage, in the critic's units."""
        values = self.value(decisions.timed)[:, 0]
        expected = values * self.spread + self.centre
        rewards = decisions.rewards + WINNING * self.spread * decisions.wins
        surprises = rewards + self.discount * expected.roll(-1) * ~decisions.is_last - expected
        return values, decisions.discounted(surprises, self.discount * self.trace) / self.spread

    @torch.no_grad()
    def _natural_step(self, latest: Decisions) -> None:
        """It has no learning rate: its size is set by how far it moves the actions."""
        _, advantages = self._judge(latest)
        noise = latest.shifts - self.network(latest.inputs)
        centre, spread = latest.inputs.mean(0), latest.inputs.std(0, correction=0) + 1e-3
        design = nn.functional.pad((latest.inputs - centre) / spread, (0, 1), value=1).double()
        fisher = design.T @ design / len(design) + RIDGE * torch.eye(design.shape[1])
        gradient = design.T @ (noise * (advantages - advantages.mean())[:, None]).double() / len(design)
        direction = torch.linalg.solve(fisher, gradient)
        divergence = (design @ direction).square().sum(1).mean() / 2
        if divergence > 0:
            step = (direction * (KL / divergence).sqrt()).float()
            weight, bias = self.network.parameters()
            weight.add_((step[:-1] / spread[:, None]).T)
            bias.add_(step[-1] - (centre / spread) @ step[:-1])

    def _climb(self, memory: Decisions) -> None:
        _, advantages = self._judge(memory)
        timed, before = memory.timed, self.network(memory.inputs).detach()
        targets = advantages / advantages.std(correction=0).clamp(min=1e-6)
        _regress(self.advantage, torch.cat([timed, memory.shifts], 1), targets, 2 * CRITIC_STEPS)

        def loss(batch: Tensor) -> PerDecision:
            shifts = self.network(memory.inputs[batch])
            gain = self.advantage(torch.cat([timed[batch], shifts + torch.randn_like(shifts)], 1))[:, 0]
            cost = SIZE_COST * shifts.square() + CHANGE_COST * (shifts - before[batch]).square()
            return cost.sum(1) - gain

        _descend(self.network, CLIMB_RATE, CLIMB_STEPS, len(timed), loss)

    def state(self) -> dict[str, Tensor]:
        assert self.memory
        return self.state_dict() | {f"memory.{name}": part for name, part in self.memory._asdict().items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.load_state_dict({name: state[name] for name in self.state_dict()})
        self.memory = Decisions(*(state[f"memory.{name}"] for name in Decisions._fields))
