"""From the data's units to the network's and back. The statistics are buffers, so checkpoints carry them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from dtkit.episodes import Episode
from dtkit.errors import DtkitError
from dtkit.method.config import Config
from dtkit.method.windows import Buffer, Steps

MAX_CHOICES = 10_000


@dataclass(frozen=True)
class Shape:
    """What the network must know of a task to be built."""

    observations: int
    actions: int  # the size of an action, or the number of choices
    discrete: bool
    horizon: int
    has_success: bool
    ends_at_goal: bool
    quaternions: tuple[int, ...] = ()  # where each starts in an observation

    @property
    def choices(self) -> int:
        return self.actions if self.discrete else 0

    def following(self, first: "Shape") -> "Shape":
        """For fine-tuning: the weights know the first run's clock and inputs."""
        return replace(self, horizon=first.horizon, quaternions=first.quaternions)


def find_quaternions(observations: Float[np.ndarray, "step observation"]) -> tuple[int, ...]:
    """Four neighbouring columns that all vary, and always have a length of 1."""
    starts: list[int] = []
    for start in range(observations.shape[1] - 3):
        four = observations[:, start : start + 4]
        is_unit = np.abs(np.linalg.norm(four, axis=1) - 1).max() < 1e-3 and four.std(0).min() > 0
        if is_unit and (not starts or start >= starts[-1] + 4):
            starts.append(start)
    return tuple(starts)


def measure_shape(episodes: Sequence[Episode], horizon: int, has_success: bool, ends_at_success: bool) -> Shape:
    observations = np.concatenate([episode.observations for episode in episodes])
    discrete = episodes[0].actions.ndim == 1
    actions = 1 + max(int(each.actions.max()) for each in episodes) if discrete else episodes[0].actions.shape[1]
    if actions > MAX_CHOICES:
        raise DtkitError(f"The actions have {actions} choices or parts; the limit is {MAX_CHOICES}.")
    goes_on = any(episode.successes[:-1].any() for episode in episodes)
    ends_at_goal = ends_at_success or (has_success and not goes_on)
    return Shape(
        observations.shape[1], actions, discrete, horizon, has_success, ends_at_goal, find_quaternions(observations)
    )


class Scale(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, *size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))

    def set(self, centre: Tensor, spread: Tensor) -> None:
        self.centre.copy_(centre)
        self.spread.copy_(torch.where(spread > 1e-6, spread, 1.0))  # a constant stays as it is

    def fit(self, values: Tensor) -> None:
        self.set(values.mean(0), values.std(0, correction=0))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.centre) / self.spread


def _floor(won: Float[np.ndarray, " step"], lost: Float[np.ndarray, " other"]) -> float:
    """The return to go that parts successes from failures. There is none under a rule that mixes them up."""
    if len(lost) == 0 or np.percentile(lost, 99) >= np.median(won):
        return -np.inf
    return float(np.percentile(lost, 99) + np.percentile(won, 1)) / 2


class Features(nn.Module):
    step_cost: Tensor
    summit: Tensor
    unit: Tensor
    floor: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__()
        self.config, self.shape = config, shape
        self.quaternions = shape.quaternions if config.use_rotations else ()
        self.paced = config.use_return and config.use_pace
        self.observation_size = shape.observations + 6 * len(self.quaternions)
        self.return_size = 2 if self.paced else 1
        self.observation, self.action = Scale(self.observation_size), Scale(shape.actions)
        self.remaining, self.pace_scale = Scale(), Scale()
        for name in ("step_cost", "summit", "unit", "floor"):
            self.register_buffer(name, torch.zeros(()))
        self.register_buffer("low", torch.zeros(shape.actions))
        self.register_buffer("high", torch.ones(shape.actions))

    def fit(self, buffer: Buffer, episodes: Sequence[Episode]) -> None:
        every, lengths = buffer.steps, np.array([len(episode) for episode in episodes])
        self.observation.fit(self._expanded(every.observation))
        self.remaining.fit(every.return_to_go)
        if not self.shape.discrete:
            self._limit(buffer.actions.amin(0), buffer.actions.amax(0))
        won = np.array([episode.success for episode in episodes])
        if not won.any():
            won[:] = True
        steps = torch.as_tensor(np.repeat(won, lengths), device=every.time.device)
        if len(set(lengths[won])) > 1:
            # How much the last reward falls for each step's delay: 1 under Equation 1, 0 under most rules.
            last = np.array([episode.rewards[-1] for episode in episodes])
            self.step_cost.fill_(max(0.0, -np.polyfit(lengths[won], last[won], 1)[0]))
        timeless = every.return_to_go + self.step_cost * every.time
        self.summit.copy_(timeless.max())
        self.unit.copy_((self.summit - timeless[steps].median()).clamp(min=1e-6) / 4)
        self.floor.fill_(_floor(every.return_to_go[steps].cpu().numpy(), every.return_to_go[~steps].cpu().numpy()))
        self.pace_scale.fit(self._raw_pace(every)[steps])

    def _limit(self, low: Float[Tensor, " action"], high: Float[Tensor, " action"]) -> None:
        self.low, self.high = low, high
        self.action.set((high + low) / 2, (high - low) / 2)

    def cover(self, new: "Features", same_rule: bool) -> None:
        """For fine-tuning: keep the statistics that the weights know, except where the new data outgrows them."""
        if not self.shape.discrete:
            self._limit(torch.minimum(self.low, new.low), torch.maximum(self.high, new.high))
        if not same_rule or new.summit > self.summit:
            for name in ("remaining", "pace_scale", "step_cost", "summit", "unit", "floor"):
                setattr(self, name, getattr(new, name))

    def _expanded(self, observation: Float[Tensor, "*steps observation"]) -> Float[Tensor, "*steps size"]:
        """Each quaternion becomes its ten pairwise products, which are the same for q and -q."""
        parts, done = [], 0
        for start in self.quaternions:
            q = observation[..., start : start + 4]
            parts += [observation[..., done:start], q * q, q * q.roll(1, -1), q[..., :2] * q[..., 2:]]
            done = start + 4
        return torch.cat([*parts, observation[..., done:]], -1)

    def _raw_pace(self, steps: Steps) -> Float[Tensor, " *steps"]:
        if not self.shape.ends_at_goal:
            return steps.return_to_go / (self.shape.horizon - steps.time).clamp(min=1)
        slack = self.summit - steps.return_to_go - self.step_cost * steps.time
        return -torch.log1p(slack.clamp(min=0) / self.unit)

    def pace(self, steps: Steps) -> Float[Tensor, " *steps"]:
        """The return to go with the clock taken out, so that it means the same at any step."""
        return self.pace_scale(self._raw_pace(steps)).clamp(-4, 4)

    def aims_to_succeed(self, steps: Steps) -> Bool[Tensor, " *steps"]:
        return steps.return_to_go >= self.floor

    def observations(self, steps: Steps) -> Float[Tensor, "*steps size"]:
        return self.observation(self._expanded(steps.observation))

    def returns(self, steps: Steps, pace: Float[Tensor, " *steps"]) -> Float[Tensor, "*steps return"]:
        if self.paced:
            return torch.stack([self.aims_to_succeed(steps) * 2.0 - 1, pace], -1)
        return self.remaining(steps.return_to_go)[..., None] * self.config.use_return

    def previous(self, steps: Steps) -> Float[Tensor, "*steps action"]:
        return self.action(steps.previous) * (steps.time > 0)[..., None] * self.config.use_action

    def unscaled(self, actions: Float[Tensor, "*steps action"]) -> Float[Tensor, "*steps action"]:
        return (actions * self.action.spread + self.action.centre).clamp(self.low, self.high)
