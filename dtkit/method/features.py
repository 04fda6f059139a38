"""Observations and actions, from the data's units to the network's and back.

The statistics are buffers, so checkpoints carry them.
"""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from dtkit.method.config import Config
from dtkit.method.shape import Shape, tracked_columns
from dtkit.method.windows import Buffer, Steps

Observations = Float[Tensor, "*steps observation"]
Chunks = Float[Tensor, "*steps chunk action"]

SAMPLES = 4096  # steps, for the statistics that follow the sampling


class Standardise(nn.Module):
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

    def invert(self, values: Tensor) -> Tensor:
        return values * self.spread + self.centre


class Ranks(nn.Module):
    """A quantile transform of standardised values. It magnifies the places where the data spends its time."""

    LIMIT = 4  # deviations either side of the mean
    BINS = 256
    SMOOTHING = 0.04  # so that an object at rest does not magnify its own jitter without bound
    cdf: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("cdf", torch.zeros(self.BINS + 1, size))

    def fit(self, values: Float[Tensor, "step size"]) -> None:
        edges = torch.linspace(-self.LIMIT, self.LIMIT, self.BINS + 1).tolist()
        cdf = torch.stack([torch.sigmoid((edge - values) / self.SMOOTHING).mean(0) for edge in edges])
        self.cdf.copy_((cdf - 0.5) * 12**0.5)  # a uniform's deviation becomes 1

    def forward(self, values: Float[Tensor, "*steps size"]) -> Float[Tensor, "*steps size"]:
        place = ((values.flatten(0, -2) / self.LIMIT + 1) * self.BINS / 2).clamp(0.0, self.BINS - 0.001)
        below = self.cdf.gather(0, place.long())
        above = self.cdf.gather(0, place.long() + 1)
        return below.lerp(above, place.frac()).view_as(values)


def _turned(points: Float[Tensor, "*steps 2"], angle: Float[Tensor, " *steps"]) -> Float[Tensor, "*steps 2"]:
    x, y = points.unbind(-1)
    return torch.stack([angle.cos() * x - angle.sin() * y, angle.sin() * x + angle.cos() * y], -1)


class Features(nn.Module):
    low: Tensor
    high: Tensor
    is_rate: Bool[Tensor, " action"]
    landmark: Float[Tensor, " 2"]

    def __init__(self, config: Config, shape: Shape, keypoints: int = 0) -> None:
        """`keypoints` is how many columns the cameras add to an observation."""
        super().__init__()
        self.config = config
        self.shape = shape
        self.planar = shape.planar if config.use_rotations else None
        self.quaternions = shape.quaternions if config.use_rotations and not self.planar else ()
        size = shape.observations + 6 * len(self.quaternions) + bool(self.planar)
        self.observation = Standardise(size)
        self.ranks = Ranks(size) if config.use_ranks and size else None
        self.observation_size = (2 * size if config.use_ranks else size) + keypoints
        self.tracked = shape.tracked if config.use_offsets and not self.planar else ()
        self.action = Standardise(shape.actions)
        self.register_buffer("low", torch.zeros(shape.actions))
        self.register_buffer("high", torch.ones(shape.actions))
        if config.time_warp:
            self.register_buffer("is_rate", torch.zeros(shape.actions, dtype=torch.bool))
        if self.planar:
            self.register_buffer("landmark", torch.zeros(2))

    def fit(self, buffer: Buffer) -> None:
        observations, actions = buffer.steps.observation, buffer.actions
        sampled = buffer.spread(SAMPLES)
        if self.planar:
            self.landmark.copy_(self._pose(observations[buffer.steps_after == 0])[0].median(0).values)
        # Noise and ranks are measured in these units, so rare episodes that wander far must not set them.
        if self.shape.observations:
            self.observation.fit(self._geometric(observations[sampled] if self.ranks else observations))
        if self.ranks:
            self.ranks.fit(self.observation(self._geometric(observations[sampled])))
        if self.shape.discrete:
            return
        self._limit(actions.amin(0), actions.amax(0))
        if self.planar:
            framed = self._into_frame(actions[:, None], observations)[:, 0]
            self.action.set((framed.amax(0) + framed.amin(0)) / 2, (framed.amax(0) - framed.amin(0)) / 2)
        if self.tracked:
            batch = buffer.batch(sampled, 1, self.config.chunk)
            offsets = (batch.actions - self._origin(batch.window.observation)).flatten(0, 2)
            self.action.set((offsets.amax(0) + offsets.amin(0)) / 2, (offsets.amax(0) - offsets.amin(0)) / 2)
        if self.config.time_warp:
            self.is_rate.copy_(self._rates(observations[sampled], actions[sampled]))

    def _rates(self, observations: Observations, actions: Float[Tensor, "step action"]) -> Bool[Tensor, " action"]:
        """The parts of an action that are speeds: neither positions, nor switches such as a gripper's."""
        tracked = tracked_columns(observations.cpu().numpy(), actions.cpu().numpy())
        is_position = torch.tensor([column is not None for column in tracked], device=actions.device)
        at_a_limit = (actions == actions.amin(0)) | (actions == actions.amax(0))
        is_switch = at_a_limit.float().mean(0) > 0.7
        return ~is_position & ~is_switch

    def _limit(self, low: Float[Tensor, " action"], high: Float[Tensor, " action"]) -> None:
        self.low, self.high = low, high
        if not (self.planar or self.tracked):
            self.action.set((high + low) / 2, (high - low) / 2)

    def cover(self, new: "Features") -> None:
        """For fine-tuning: keep the statistics that the weights know, but allow the new data's actions."""
        if not self.shape.discrete:
            self._limit(torch.minimum(self.low, new.low), torch.maximum(self.high, new.high))

    def _pose(self, observation: Observations) -> tuple[Float[Tensor, "*steps 2"], Float[Tensor, " *steps"]]:
        assert self.planar
        start = self.planar[1]
        return observation[..., start : start + 2], observation[..., start + 2]

    def _origin(self, observation: Observations) -> Float[Tensor, "*steps 1 action"]:
        """Where the robot is, for the parts of an action that are positions, and 0 for the others."""
        parts = [0 * observation[..., 0] if column is None else observation[..., column] for column in self.tracked]
        return torch.stack(parts, -1)[..., None, :]

    def _into_frame(self, points: Chunks, observation: Observations) -> Chunks:
        position, angle = self._pose(observation)
        return _turned(points - position[..., None, :], -angle[..., None])

    def _geometric(self, observation: Observations) -> Float[Tensor, "*steps size"]:
        if self.planar:  # as the object sees things, so that what is learned in one place holds in all
            point, pose = self.planar
            agent = observation[..., point : point + 2]
            framed = self._into_frame(torch.stack([agent, self.landmark.expand_as(agent)], -2), observation)
            _, angle = self._pose(observation)
            used = {point, point + 1, pose, pose + 1, pose + 2}
            rest = [observation[..., column, None] for column in range(self.shape.observations) if column not in used]
            return torch.cat([framed.flatten(-2), angle.sin()[..., None], angle.cos()[..., None], *rest], -1)
        parts, done = [], 0
        for start in self.quaternions:  # the ten pairwise products, which are the same for q and -q
            q = observation[..., start : start + 4]
            parts += [observation[..., done:start], q * q, q * q.roll(1, -1), q[..., :2] * q[..., 2:]]
            done = start + 4
        return torch.cat([*parts, observation[..., done:]], -1)

    def observations(self, steps: Steps) -> Float[Tensor, "*steps size"]:
        numbers, keypoints = (
            steps.observation[..., : self.shape.observations],
            steps.observation[..., self.shape.observations :],
        )
        standardised = self.observation(self._geometric(numbers))
        return torch.cat([standardised, *([self.ranks(standardised)] if self.ranks else []), keypoints], -1)

    def previous(self, steps: Steps) -> Float[Tensor, "*steps action"]:
        if not self.config.use_action:
            return torch.zeros_like(steps.previous)
        scaled = self.scaled(steps.previous[..., None, :], steps.observation)[..., 0, :]
        return scaled * (steps.time > 0)[..., None]

    def at_speed(self, actions: Chunks, speed: Float[Tensor, "batch 1"]) -> Chunks:
        """Going the same way in less time takes larger rates."""
        if not self.config.time_warp:
            return actions
        return torch.where(self.is_rate, actions * speed[..., None, None], actions).clamp(self.low, self.high)

    def scaled(self, actions: Chunks, observation: Observations) -> Chunks:
        """To [-1, 1]."""
        if self.tracked:
            actions = actions - self._origin(observation)
        return self.action(self._into_frame(actions, observation) if self.planar else actions)

    def unscaled(self, actions: Chunks, observation: Observations) -> Chunks:
        actions = self.action.invert(actions)
        if self.tracked:
            actions = actions + self._origin(observation)
        if self.planar:
            position, angle = self._pose(observation)
            actions = _turned(actions, angle[..., None]) + position[..., None, :]
        return actions.clamp(self.low, self.high)
