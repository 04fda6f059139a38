"""What a model is given: windows of steps, and their observations and actions in the network's units.

The statistics are buffers, so checkpoints carry them.
"""

from typing import NamedTuple, Self

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from dtkit.method.config import Config
from dtkit.method.geometry import Actions, Poses, inverse, products, rotated, turned
from dtkit.method.problem import Problem

WORLD_NOISE = 10  # times the usual, on where things lie in the world, if a frame gives their places from each other

Observations = Float[Tensor, "*steps observation"]  # the numbers, then any task as one-hot, then the cameras' features
States = Float[Tensor, "*steps feature"]
Chunks = Float[Tensor, "*steps chunk action"]
Hands = Float[Tensor, "*steps chunk 7"]  # the hand's pose as each of a chunk's actions is taken


class Steps(NamedTuple):
    """What a policy knows at each step, in the data's own units: steps end to end, or a batch of windows."""

    observation: Observations
    previous: Float[Tensor, "*steps action"]  # the action before, zero at an episode's start
    return_to_go: Float[Tensor, " *steps"]
    time: Int[Tensor, " *steps"]  # steps since the episode began

    def to(self, device: torch.device | str) -> Self:
        return type(self)(*(part.to(device) for part in self))


def windows_at(
    steps: Steps, ends: Int[Tensor, " batch"], context: int, history: Int[Tensor, " batch"] | None = None
) -> tuple[Steps, Int[Tensor, "batch context"]]:
    """The windows that end at `ends`, and their places in `steps`. Training and rollouts both cut theirs here.

    A window never reaches into the episode before, and `history` limits its earlier steps. A short one is padded on
    the right with its last step, where causal attention cannot see the padding.
    """
    starts = ends - steps.time[ends].clamp(max=context - 1 if history is None else history)  # type: ignore[arg-type]
    places = torch.minimum(starts[:, None] + torch.arange(context, device=ends.device), ends[:, None])
    return Steps(*(part[places] for part in steps)), places


def real_steps(window: Steps) -> Bool[Tensor, "batch context"]:
    """False on padding."""
    return window.time - window.time[:, :1] == torch.arange(window.time.shape[1], device=window.time.device)


def last_step(values: Tensor, window: Steps) -> Tensor:
    """Of values shaped (batch, context, ...), those of each window's last real step, shaped (batch, 1, ...)."""
    last = window.time[:, -1] - window.time[:, 0]
    return values[torch.arange(last.shape[0], device=last.device), last][:, None]  # len() would fix ONNX's batch


class Standardise(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, *size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))

    def _set(self, centre: Tensor, spread: Tensor) -> None:
        varies = spread > 1e-6 * centre.abs()  # by more than rounding, in any units
        self.centre.copy_(centre)
        self.spread.copy_(torch.where(varies, spread, centre.abs().clamp(min=1)))

    def fit(self, values: Float[Tensor, "step ..."]) -> None:
        self._set(values.mean(0), values.std(0, correction=0))

    def fit_range(self, values: Float[Tensor, "step ..."]) -> None:
        """So that they span -1 to 1."""
        low, high = values.aminmax(dim=0)
        self._set((high + low) / 2, (high - low) / 2)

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


class Inputs(nn.Module):
    """Scaling and ranks suit any column. All else follows from what was declared."""

    reach: Float[Tensor, ""]  # of standardised features. A column that hardly moved in the data could swamp the rest.
    low: Float[Tensor, " action"]
    high: Float[Tensor, " action"]
    landmark: Float[Tensor, " 2"]  # the x and y at which the object that gives the frame usually ends
    rest: Float[Tensor, " action"]  # in a pause, for the columns that are not held
    is_held: Bool[Tensor, " action"]
    noise: Float[Tensor, " feature"]  # in training, as a multiple of `observation_noise`

    def __init__(self, config: Config, problem: Problem, seen: int = 0) -> None:
        super().__init__()
        self.use_action = config.use_action
        self.numbers = problem.observations
        self.discrete = problem.discrete
        self.planar = problem.planar if config.use_rotations else None
        self.hand = problem.hand if config.use_offsets else None
        self.frame = problem.frame if config.use_rotations and self.hand else None
        own_axes = self.hand.body if self.hand and problem.cameras and config.use_rotations else None
        self.origin = self.frame or own_axes  # of goal poses. A camera on the hand sees in the hand's axes.
        self.quaternions = problem.quaternions if config.use_rotations and not self.planar else ()
        self.tracked = problem.tracked if config.use_offsets and not (self.planar or self.hand) else ()
        self.has_pauses = config.drop_pauses and bool(problem.rest)
        self.has_sums = config.use_sums and any(value is not None for value in problem.rest) and not self.hand
        self.has_paths = bool(self.planar or self.hand or self.tracked or self.has_sums)
        # Scaled by its range, a gripper's timing is most of the loss, and an encoder learns too little of positions.
        self.is_standardised = bool(problem.cameras) and config.head == "flow"
        self.reads_previous = config.use_action or (self.has_pauses and None in problem.rest)
        size = self.numbers + 6 * len(self.quaternions) + bool(self.planar) + 6 * bool(self.frame)
        self.observation = Standardise(size)
        self.ranks = Ranks(size) if config.use_ranks and size else None
        self.observation_size = self.numbers + len(problem.tasks) + seen
        self.measured_size = 2 * size if self.ranks else size
        self.size = self.measured_size + len(problem.tasks) + seen
        self.action = Standardise(problem.actions)
        self.register_buffer("reach", torch.tensor(torch.inf))
        self.register_buffer("low", torch.zeros(problem.actions))
        self.register_buffer("high", torch.ones(problem.actions))
        self.register_buffer("rest", torch.tensor([value or 0.0 for value in problem.rest]), persistent=False)
        self.register_buffer("is_held", torch.tensor([value is None for value in problem.rest]), persistent=False)
        self.register_buffer("noise", self._noise(), persistent=False)
        if self.planar or self.frame:
            self.register_buffer("landmark", torch.zeros(2))

    def _noise(self) -> Float[Tensor, " feature"]:
        """A policy that sees the world only roughly does in every place what it learned in one."""
        if not (self.frame and self.hand):
            return torch.ones(self.size)
        is_world = torch.zeros(self.numbers)
        for position, quaternion in (self.frame, self.hand.body):
            is_world[position : position + 2] = is_world[quaternion : quaternion + 4] = 1
        is_world = nn.functional.pad(self._with_products(is_world), (0, 6)).repeat(2 if self.ranks else 1)
        return 1 + (WORLD_NOISE - 1) * nn.functional.pad(is_world, (0, self.size - self.measured_size))

    def fit(self, observations: Observations, chunks: Chunks, hands: Hands | None, ends: Observations) -> None:
        """To steps as training draws them, so that rare episodes which wander far do not set the units."""
        if self.planar or self.frame:
            places = self.frame.pose(ends)[:, :2] if self.frame else self._pose(ends)[0]
            self.landmark.copy_(places.median(0).values)
        if self.numbers:
            self.observation.fit(self._geometric(observations))
        if self.ranks:
            self.ranks.fit(self.observation(self._geometric(observations)))
        if self.has_paths:
            fit = self.action.fit if self.is_standardised else self.action.fit_range
            fit(self._path(chunks, observations, hands).flatten(0, 1))
        self.low, self.high = chunks.flatten(0, 1).aminmax(dim=0)

    def cover(self, observations: Observations, actions: Float[Tensor, "step action"]) -> None:
        """Widen the limits to all of these. Fine-tuning calls this alone, so only plain actions get new units."""
        if self.numbers:
            self.reach.copy_(10 + self.observation(self._geometric(observations)).abs().max())
        self.low, self.high = torch.cat([actions, self.low[None], self.high[None]]).aminmax(dim=0)
        if not (self.has_paths or self.discrete):
            self.action.fit_range(torch.stack([self.low, self.high]))

    # Observations

    def _pose(self, observation: Observations) -> tuple[Float[Tensor, "*steps 2"], Float[Tensor, " *steps"]]:
        assert self.planar
        start = self.planar[1]
        return observation[..., start : start + 2], observation[..., start + 2]

    def _geometric(self, observation: Observations) -> Float[Tensor, "*steps size"]:
        if self.planar:  # as the object sees things, so that what is learned in one place holds in all
            point, pose = self.planar
            agent = observation[..., point : point + 2]
            framed = self._relative(torch.stack([agent, self.landmark.expand_as(agent)], -2), observation)
            _, angle = self._pose(observation)
            used = {point, point + 1, pose, pose + 1, pose + 2}
            rest = [observation[..., column, None] for column in range(self.numbers) if column not in used]
            return torch.cat([framed.flatten(-2), angle.sin()[..., None], angle.cos()[..., None], *rest], -1)
        if self.frame and self.hand:
            position, quaternion = self.frame.pose(observation).split([3, 4], -1)
            to_hand = self.hand.body.pose(observation)[..., :3] - position
            to_landmark = nn.functional.pad(self.landmark - position[..., :2], (0, 1))
            framed = rotated(torch.stack([to_hand, to_landmark], -2), inverse(quaternion)[..., None, :])
            return torch.cat([self._with_products(observation), framed.flatten(-2)], -1)
        return self._with_products(observation)

    def _with_products(self, observation: Observations) -> Float[Tensor, "*steps size"]:
        parts, done = [], 0
        for start in self.quaternions:
            parts += [observation[..., done:start], products(observation[..., start : start + 4])]
            done = start + 4
        return torch.cat([*parts, observation[..., done : self.numbers]], -1)

    def measured(self, observation: Observations) -> Float[Tensor, "*steps measured"]:
        """The features of its numbers."""
        standardised = self.observation(self._geometric(observation)).clamp(-self.reach, self.reach)
        return torch.cat([standardised, self.ranks(standardised)], -1) if self.ranks else standardised

    def states(self, observation: Observations) -> States:
        return torch.cat([self.measured(observation), observation[..., self.numbers :]], -1)

    # Actions

    def _origin(self, observation: Observations) -> Float[Tensor, "*steps 1 action"]:
        """Where the robot is, for the columns of an action that are targets, and 0 for the others."""
        parts = [0 * observation[..., 0] if column is None else observation[..., column] for column in self.tracked]
        return torch.stack(parts, -1)[..., None, :]

    def _poses(self, observation: Observations) -> tuple[Hands, Hands]:
        assert self.origin and self.hand
        return self.hand.body.pose(observation)[..., None, :], self.origin.pose(observation)[..., None, :]

    def goals(self, actions: Chunks, observation: Observations, hands: Hands | None) -> Chunks:
        """A hand's actions, each as it would make for its goal from where the hand is now."""
        if self.hand is None or hands is None:
            return actions
        return self.hand.aimed(actions, hands, self.hand.body.pose(observation)[..., None, :])

    def _relative(self, actions: Chunks, observation: Observations) -> Chunks:
        if self.planar:
            position, angle = self._pose(observation)
            return turned(actions - position[..., None, :], -angle[..., None])
        if self.origin and self.hand:
            return self.hand.into_frame(actions, *self._poses(observation))
        return actions - self._origin(observation) if self.tracked else actions

    def _path(self, actions: Chunks, observation: Observations, hands: Hands | None) -> Chunks:
        """A running sum says where a chunk leads, so that the errors of its steps do not add up."""
        relative = self._relative(self.goals(actions, observation, hands), observation)
        return torch.where(self.is_held, relative, (relative - self.rest).cumsum(-2)) if self.has_sums else relative

    def encode(self, actions: Chunks, observation: Observations, hands: Hands | None = None) -> Chunks:
        """To about -1 to 1."""
        return self.action(self._path(actions, observation, hands))

    def decode(self, actions: Chunks, observation: Observations) -> Chunks:
        """To the data's units. A hand's are goals, which `followed` turns into actions."""
        if self.discrete:  # they are scores, of which the largest wins
            return actions
        actions = self.action.invert(actions)
        if self.has_sums:
            before = torch.cat([0 * actions[..., :1, :], actions[..., :-1, :]], -2)
            actions = torch.where(self.is_held, actions, actions - before + self.rest)
        if self.tracked:
            actions = actions + self._origin(observation)
        if self.planar:
            position, angle = self._pose(observation)
            actions = turned(actions, angle[..., None]) + position[..., None, :]
        if self.origin and self.hand:
            actions = self.hand.out_of_frame(actions, *self._poses(observation))
        return actions if self.hand else actions.clamp(self.low, self.high)

    def followed(self, goals: Actions, planned_at: Poses, now: Poses) -> Actions:
        """The loop is closed at every step, so a hand that lags or is held back pushes harder."""
        assert self.hand
        return self.hand.aimed(goals, planned_at, now).clamp(self.low, self.high)

    def previous(self, steps: Steps) -> Float[Tensor, "*steps action"]:
        if not self.reads_previous:
            return torch.zeros_like(steps.previous)
        scaled = self.encode(steps.previous[..., None, :], steps.observation)[..., 0, :] * (steps.time > 0)[..., None]
        # Without pauses, a command that is held has had no time to show in the observation.
        return scaled if self.use_action else scaled * self.is_held
