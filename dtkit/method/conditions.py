"""How the return to go R, at step t, enters the model. Each way owns its network, loss and rule for rollouts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from dtkit.method.heads import Hidden, two_layers
from dtkit.method.inputs import Standardise, States, Steps, real_steps
from dtkit.method.problem import Problem
from dtkit.records.episodes import Episode

Values = Float[Tensor, "*steps size"]  # what the transformer is given
PerStep = Float[Tensor, " *steps"]


class Taught(NamedTuple):
    values: Values
    loss: Tensor | float = 0.0  # of the condition's own network


class Condition(nn.Module):
    """This one tells the model nothing, as in behaviour cloning."""

    size = 1
    can_slow = False  # whether the model's plans can be played at a lower `speed`
    best: Tensor  # the most that the data earns. Fine-tuning on data that earns more fits the statistics again.

    def __init__(self, problem: Problem, features: int, width: int) -> None:
        super().__init__()
        self.problem = problem
        self.return_scale = Standardise()
        self.register_buffer("best", torch.zeros(()))

    def fit(self, steps: Steps, episodes: Sequence[Episode]) -> None:
        self.return_scale.fit(steps.return_to_go)
        self.best.copy_(steps.return_to_go.max())

    def forward(self, window: Steps, states: States) -> Values:
        """In a rollout."""
        return torch.zeros_like(window.return_to_go)[..., None]

    def teach(self, window: Steps, states: States) -> Taught:
        return Taught(self(window, states))

    def steer(self, window: Steps, states: States, transformer: Callable[[Values], Hidden]) -> Hidden:
        return transformer(self(window, states))

    def speed(self, window: Steps, states: States) -> PerStep:
        """Below 1 where the target leaves more time than the task needs."""
        return torch.ones_like(window.return_to_go)


class ReturnToGo(Condition):
    """R, standardised, as the published Decision Transformers have it."""

    def forward(self, window: Steps, states: States) -> Values:
        return self.return_scale(window.return_to_go)[..., None]


class Pace(Condition):
    """R with the clock taken out, so that it means the same at any step, and a flag for whether it is a success's.

    With a goal, the pace is -log(1 + shortfall / unit), where shortfall = best - (R + step_cost t).
    Without one, it is R / (horizon - t), the reward needed a step.
    """

    NOISE = 0.05  # an exact return identifies an episode, which the model would then learn by heart
    size = 2
    step_cost: Tensor  # how much the last reward falls for each step's delay: 1 under Equation 1, else mostly 0
    unit: Tensor
    threshold: Tensor  # the R that parts successes from failures. There is none under a rule that mixes them up.

    def __init__(self, problem: Problem, features: int, width: int) -> None:
        super().__init__(problem, features, width)
        self.pace_scale = Standardise()
        for name in ("step_cost", "unit", "threshold"):
            self.register_buffer(name, torch.zeros(()))

    def fit(self, steps: Steps, episodes: Sequence[Episode]) -> None:
        super().fit(steps, episodes)
        lengths = np.array([len(episode) for episode in episodes])
        won = np.array([episode.success for episode in episodes])
        won |= not won.any()
        last_rewards = np.array([episode.rewards[-1] for episode in episodes])
        slope = np.polyfit(lengths[won], last_rewards[won], 1)[0] if np.ptp(lengths[won]) else 0
        self.step_cost.fill_(max(0.0, -slope))

        winning = torch.as_tensor(np.repeat(won, lengths), device=steps.time.device)
        timeless = steps.return_to_go + self.step_cost * steps.time
        self.best.copy_(timeless.max())
        self.unit.copy_((self.best - timeless[winning].median()).clamp(min=1e-6) / 4)
        self.pace_scale.fit(self.raw_pace(steps)[winning])

        of_wins, of_losses = (steps.return_to_go[which].cpu().numpy() for which in (winning, ~winning))
        is_parted = len(of_losses) and np.percentile(of_losses, 99) < np.median(of_wins)
        self.threshold.fill_((np.percentile(of_losses, 99) + np.percentile(of_wins, 1)) / 2 if is_parted else -np.inf)

    def shortfall(self, steps: Steps) -> PerStep:
        return self.best - steps.return_to_go - self.step_cost * steps.time

    def raw_pace(self, steps: Steps) -> PerStep:
        if not self.problem.ends_at_goal:
            return steps.return_to_go / (self.problem.horizon - steps.time).clamp(min=1)
        return -torch.log1p(self.shortfall(steps).clamp(min=0) / self.unit)

    def pace(self, steps: Steps) -> PerStep:
        return self.pace_scale(self.raw_pace(steps)).clamp(-4, 4)

    def blurred(self, pace: PerStep) -> PerStep:
        return pace + self.NOISE * torch.randn_like(pace[:, :1])

    def aims_to_succeed(self, steps: Steps) -> Bool[Tensor, " *steps"]:
        return steps.return_to_go >= self.threshold

    def flagged(self, window: Steps, pace: PerStep) -> Values:
        return torch.stack([self.aims_to_succeed(window) * 2.0 - 1, pace], -1)

    def forward(self, window: Steps, states: States) -> Values:
        return self.flagged(window, self.pace(window))

    def teach(self, window: Steps, states: States) -> Taught:
        return Taught(self.flagged(window, self.blurred(self.pace(window))))


class Advantage(Pace):
    """The pace less the median pace from this state. A network learns its quantiles there, by quantile regression."""

    LEVELS: tuple[float, ...] = (0.03, 0.5, 0.65)
    GAIN = 1.5  # in a rollout, so that a lag is made up before the end
    SPEED_GAIN = 2.5  # the same for the speed, which can afford more
    SLOWEST = 0.25  # of a plan's own speed
    SCALE = 2.5  # to a deviation of about 1

    def __init__(self, problem: Problem, features: int, width: int) -> None:
        super().__init__(problem, features, width)
        self.quantiles = two_layers(features, width, len(self.LEVELS), first=True, last=True)

    def relative(self, window: Steps, pace: PerStep, quantiles: Float[Tensor, "*steps level"]) -> Values:
        return self.flagged(window, self.SCALE * (pace - quantiles[..., 1]) * self.aims_to_succeed(window))

    def teach(self, window: Steps, states: States) -> Taught:
        # Its gradient would swamp the actions' in an encoder, which would learn each episode's pace by heart.
        pace, quantiles = self.pace(window), self.quantiles(states.detach())
        errors = (pace[..., None] - quantiles).unbind(-1)
        pinball = sum(error * (level - 1.0 * (error < 0)) for level, error in zip(self.LEVELS, errors, strict=True))
        counted = real_steps(window) & self.aims_to_succeed(window)
        return Taught(self.relative(window, self.blurred(pace), quantiles.detach()), (pinball * counted).mean())

    def forward(self, window: Steps, states: States) -> Values:
        """Asked for a pace that the data never shows from a state, a model skips ahead or stalls."""
        quantiles = self.quantiles(states)
        low, median, high = quantiles.unbind(-1)
        low = median if self.can_slow else low  # a good plan played slowly is safer than people's fumbles
        held = (median + self.GAIN * (self.pace(window) - median)).clamp(low, high)
        return self.relative(window, held, quantiles)

    def speed(self, window: Steps, states: States) -> PerStep:
        usual = self.pace_scale.invert(self.quantiles(states)[..., 1])
        speed = (self.SPEED_GAIN * (self.raw_pace(window) - usual)).exp().clamp(self.SLOWEST, 1.0)
        return torch.where(self.aims_to_succeed(window), speed, 1.0)


CONDITIONS: dict[str, type[Condition]] = {"return": ReturnToGo, "pace": Pace, "advantage": Advantage}


class RewardEstimate(nn.Module):
    """The dense reward, by ridge regression, so that R can fall in a rollout that is given none. It starts as 0."""

    PENALTY = 1e-3
    weights: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(size + 1))

    def fit(self, features: Float[Tensor, "step size"], values: Float[Tensor, " step"]) -> None:
        design = nn.functional.pad(features.cpu().double(), (0, 1), value=1)
        penalty = self.PENALTY * max(len(design), 1) * torch.eye(design.shape[1])
        self.weights.copy_(torch.linalg.solve(design.T @ design + penalty, design.T @ values.cpu().double()))

    def forward(self, features: Float[Tensor, "*steps size"]) -> Float[Tensor, " *steps"]:
        return features @ self.weights[:-1] + self.weights[-1]
