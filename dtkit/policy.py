"""A trained model with all that is needed to drive it, and the loop that turns observations into actions."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, Shaped
from numpy.typing import ArrayLike
from torch import Tensor, nn

from dtkit.method.config import Config
from dtkit.method.heads import Noise
from dtkit.method.inputs import Chunks, Steps, windows_at
from dtkit.method.limits import Limits, Plans
from dtkit.method.model import DecisionTransformer
from dtkit.method.own import OwnModel
from dtkit.records.episodes import Rows, Running
from dtkit.records.pictures import SHIFTS, Pictures, fitted
from dtkit.records.rewards import Paying, Progress, Rule
from dtkit.support.errors import DtkitError, check_choice, check_count
from dtkit.support.files import PathLike
from dtkit.support.tensors import Weights, weights_hash
from dtkit.tasks import readings
from dtkit.tasks.spec import Spec, TaskName

if TYPE_CHECKING:
    import pandas as pd

Returns = Float[np.ndarray, " episode"]
Slots = Int[np.ndarray, " running"]

MEASURES = ("score", "success", "return")  # of a policy, the most telling first


@dataclass(eq=False, repr=False, kw_only=True)
class Policy:
    model: DecisionTransformer
    spec: Spec
    rule: Rule
    run: Path
    record: dict[str, Any]  # its `run.json`, as it was when these weights were read or made
    own: OwnModel | None = None  # what `model=` was given
    step: int = 0
    log: list[dict[str, Any]] = field(default_factory=list)
    stored_as: dict[str, str] = field(default_factory=dict)  # the hash that its weights had in an older format
    _actor: "Actor | None" = None

    def __repr__(self) -> str:
        return f"Policy({self.task}, step {self.step} of {self.config.steps}, default target {self.default_target:.1f})"

    @property
    def task(self) -> str:
        return TaskName.of(self.spec)

    @property
    def engines(self) -> tuple[str, ...]:
        """What it can be rolled out on. The first is the default, and data with no simulator has none."""
        return tuple(engine.name for engine in self.spec.task.engines)

    @property
    def shifts(self) -> tuple[str, ...]:
        """The changes to its pictures that it can be scored under."""
        return SHIFTS if self.spec.has_looks else ()

    @property
    def keys(self) -> tuple[str, ...]:
        return self.spec.keys

    @property
    def config(self) -> Config:
        return self.model.config

    @property
    def horizon(self) -> int:
        """The task's, or longer where the data's successes took longer."""
        return self.record["horizon"]

    @property
    def metrics(self) -> "pd.DataFrame":
        """The training log, one row a logged step."""
        import pandas as pd

        return pd.DataFrame(self.log)

    # Weights

    @property
    def networks(self) -> dict[str, nn.Module]:
        return {name: value for name, value in vars(self).items() if isinstance(value, nn.Module)}

    def weights(self) -> Weights:
        networks = self.networks.items()
        return {f"{group}/{name}": each for group, part in networks for name, each in part.state_dict().items()}

    @property
    def fingerprint(self) -> str:
        content = weights_hash(self.weights())
        return self.stored_as.get(content, content)

    def copy(self, device: torch.device | str | None = None) -> Self:
        """With weights and an episode of its own."""
        networks: dict[str, Any] = {name: copy.deepcopy(part).to(device) for name, part in self.networks.items()}
        return replace(self, **networks, _actor=None)

    def export(self, path: PathLike, format: str = "onnx") -> Path:
        """Write an `onnx` file, or a `lerobot` folder. Both take observations and give actions in the data's units."""
        check_choice("format", format, ("onnx", "lerobot"))
        return import_module(f"dtkit.export.{format}").export(self.copy("cpu"), Path(path).expanduser())

    # Targets

    @property
    def returns(self) -> Returns:
        """Of the data's episodes."""
        return np.array(self.record["returns"])

    @property
    def successes(self) -> Bool[np.ndarray, " episode"]:
        return np.array(self.record["successes"])

    @property
    def default_target(self) -> float:
        return self.record["default_target"]

    @property
    def failure_target(self) -> float | None:
        """The median return of the failures, where the data has both outcomes."""
        failed = self.returns[~self.successes]
        return float(np.median(failed)) if len(failed) and self.successes.any() else None

    @property
    def target_range(self) -> tuple[float, float]:
        """From the 10th to the 95th percentile of the successes' returns, or of all, and on to those without pauses."""
        returns = self.returns[self.successes] if self.successes.sum() > 1 else self.returns
        low, high = np.percentile(returns, [10, 95])
        return low, max(high, self.default_target) if self.model.inputs.has_pauses else high

    def targets(self, count: int) -> list[float]:
        """A sweep's, evenly spaced."""
        check_count("targets", count, 2)
        return np.unique(np.linspace(*self.target_range, count)).tolist()

    def covers(self, target: float) -> bool:
        """False beyond the data's returns, and in a gap between them."""
        low, high = self.returns.min(), self.returns.max()
        near = 0.05 * (high - low)
        if self.model.inputs.has_pauses and high <= target <= self.default_target + near:
            return True
        return bool(low <= target <= high and np.abs(self.returns - target).min() <= near)

    def choose_target(self, target: float | None) -> float:
        if target is not None and not (isinstance(target, Real) and math.isfinite(target)):
            raise DtkitError(f"A target is a finite return, not {target!r}.")
        return self.default_target if target is None else float(target)

    def choose_temperature(self, temperature: float | None) -> float:
        can_sample = hasattr(self.model.head, "sample")
        temperature = self.config.temperature * can_sample if temperature is None else temperature
        if not (isinstance(temperature, Real) and 0 <= temperature < math.inf):
            raise DtkitError(f"A temperature is a number from 0 up, not {temperature!r}.")
        if temperature > 0 and not can_sample:
            raise DtkitError("This policy's head cannot sample. Use a temperature of 0, or a flow, gmm or gaussian.")
        return float(temperature)

    # Acting

    def plan(self, window: Steps, targets: Float[Tensor, " batch"], noise: Noise | None, temperature: float) -> Chunks:
        """The next actions or goals, in the data's units. `act`, rollouts and ONNX all get theirs here."""
        return self.model.act(window, noise, temperature)

    @property
    def up_to_date(self) -> Callable[[Tensor], Tensor] | None:
        return self.spec.task.up_to_date if self.spec.chosen is None else None

    def reset(
        self,
        target: float | None = None,
        *,
        temperature: float | None = None,
        seed: int | None = None,
        task: str | None = None,
    ) -> None:
        """Start an episode of your own loop. `seed` fixes its samples. `task` is for data that had several."""
        self._actor = Actor(self, [self.choose_target(target)], [seed], temperature, task)

    def act(
        self,
        observation: ArrayLike | Mapping[str, ArrayLike],
        reward: float | None = None,
        success: bool = False,
        *,
        target: float | None = None,
    ) -> Shaped[np.ndarray, "..."]:
        """`reward` and `success` are what the environment gave for the last action. The policy applies its rule.

        Without a reward, it estimates one from the observation. `target` replaces the episode's from here on.
        """
        spec, actor = self.spec, self._actor
        if actor is None:
            raise DtkitError("Call reset(target) at the start of each episode, before act().")
        seen: Any = readings.by_key(spec, observation) if isinstance(observation, Mapping) else observation
        numbers = readings.flat(spec, seen)
        if len(numbers) == self.model.problem.observations:
            if self.up_to_date:
                numbers = self.up_to_date(torch.from_numpy(numbers)).numpy()
            if actor.limits and (actor.time == 0 or not self.engines):  # in a simulator, things may fall far
                actor.limits.check(numbers, partial(spec.names, len(numbers)), bool(self.engines))
        if target is not None:
            actor.retarget([self.choose_target(target)])
        if actor.limits and not self.engines and actor.time == self.horizon:
            actor.restart_clock()

        def look() -> Pictures:
            return np.array([[fitted(seen[camera], spec.look.shape, camera) for camera in spec.cameras]])

        is_estimated = reward is None or isinstance(self.rule, Progress)
        outcome = None if is_estimated else np.array([reward]), np.array([bool(success)])
        action = actor(Running(np.array([0]), numbers[None], *outcome, look))[0]
        return readings.named_action(spec, action) if readings.has_named_joints(spec, observation) else action


class Actor:
    """A policy in a batch of episodes that began together, with one call of the model for all of them."""

    def __init__(
        self,
        policy: Policy,
        targets: Sequence[float],
        seeds: Sequence[int | None],
        temperature: float | None = None,
        task: str | None = None,
    ) -> None:
        self.policy = policy
        self.model = policy.model.eval()
        self.config, self.problem = policy.config, policy.model.problem
        self.paying = Paying(policy.rule)
        self.limits = Limits(**policy.record["limits"]) if "limits" in policy.record else None  # older runs have none
        self.temperature = policy.choose_temperature(temperature)
        if self.problem.tasks and task is None:
            raise DtkitError(
                f"This policy learned several tasks: {self.problem.tasks}. Name one in reset(task=). "
                "To score one in a simulator, train on data.filter(task=)."
            )
        if self.problem.tasks:
            check_choice("task", task, self.problem.tasks)
        self.task = np.array([name == task for name in self.problem.tasks], np.float32)
        # An episode's noise depends on its seed alone, whatever else is in the batch.
        self.rngs = [np.random.default_rng(None if seed is None else [seed, 2]) for seed in seeds]
        size = len(targets), self.config.context
        self.history: list[np.ndarray] = [  # each episode's last steps, in the order of `Steps`
            np.zeros((*size, self.model.inputs.observation_size), np.float32),
            np.zeros((*size, self.problem.actions), np.float32),
            np.zeros(size, np.float32),
            np.zeros(size, np.int64),
        ]
        self.chunks = np.zeros((len(targets), self.config.chunk, self.problem.actions), np.float32)
        self.planned_at = np.zeros((len(targets), 7), np.float32)  # the hand's pose, where chunks hold its goals
        self.actions = np.zeros(len(targets), np.int64) if self.problem.discrete else np.zeros_like(self.chunks[:, 0])
        self.previous = np.zeros_like(self.actions)  # for a rule that reads it
        self.taken = np.zeros_like(self.chunks[:, 0])  # the last action, as the model reads it
        self.targets = torch.tensor(targets, dtype=torch.float32, device=self.model.device)
        self.return_to_go = np.array(targets, dtype=float)
        self.successes = np.zeros(len(targets), np.int64)
        self.time = 0
        self.has_acted = False

    def retarget(self, targets: Sequence[float]) -> None:
        """What has been earned so far still counts."""
        given = self._tensor(np.array(targets))
        self.return_to_go += (given - self.targets).cpu().numpy()
        self.targets = given

    def restart_clock(self) -> None:
        """The model knows no time beyond the data's longest episode."""
        self.time = 0
        self.return_to_go = self.targets.cpu().numpy().astype(float)

    def __call__(self, running: Running) -> Shaped[np.ndarray, "running ..."]:
        observations, slots = running.observations, running.slots
        if observations.shape[1] != self.problem.observations or not np.isfinite(observations).all():
            raise DtkitError(f"The policy expects {self.problem.observations} finite numbers; got {observations[0]}.")
        if self.time > 0:
            self._subtract_rewards(running)
        self._remember(running)
        place = self.time % self.config.execute
        if place == 0:
            self.chunks[slots] = self._joined(self._plan(slots).cpu().numpy(), running)
        actions = self._followed(running, place) if self.model.inputs.hand else self.chunks[slots, place]
        self.previous[slots] = self.actions[slots]
        if self.problem.discrete:
            self.actions[slots] = actions.argmax(-1) + self.problem.first_choice
            self.taken[slots] = self.problem.vectors(self.actions[slots])
        else:
            self.actions[slots] = self.taken[slots] = actions
        self.time += 1
        self.has_acted = True
        return self.actions[slots]

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.model.device)

    def _joined(self, plans: Plans, running: Running) -> Plans:
        """The first plan starts from where the robot is, as far as that is declared."""
        if not (self.limits and any(self.limits.joins)) or self.config.execute == 1:
            return plans
        previous = self.taken[running.slots] if self.has_acted else plans[:, 0].copy()
        for column, position in enumerate(() if self.has_acted else self.problem.tracked):
            if position is not None:
                previous[:, column] = running.observations[:, position]
        low, high = self.model.inputs.low.cpu().numpy(), self.model.inputs.high.cpu().numpy()
        joined = self.limits.joined(plans, previous, self.config.execute)
        return joined.clip(np.minimum(low, previous)[:, None], np.maximum(high, previous)[:, None])

    def _followed(self, running: Running, place: int) -> Rows:
        inputs, slots = self.model.inputs, running.slots
        assert inputs.hand
        now = inputs.hand.body.pose(self._tensor(running.observations))
        if place == 0:
            self.planned_at[slots] = now.cpu().numpy()
        goals, planned_at = self._tensor(self.chunks[slots, place]), self._tensor(self.planned_at[slots])
        return inputs.followed(goals, planned_at, now).cpu().numpy()

    def _subtract_rewards(self, running: Running) -> None:
        """The last step's, under the rule that the data had."""
        self.successes[running.slots] += running.successes
        rewards = 1.0 * running.successes if self.policy.spec.sparse else running.dense
        if rewards is None:
            features = self.model.inputs.measured(self._tensor(running.observations))
            rewards = self.model.dense_reward(features).cpu().numpy()
        for slot, dense, success in zip(running.slots, rewards.tolist(), running.successes.tolist(), strict=True):
            taken = self.history[0][slot, -1, : self.problem.observations], self.actions[slot], self.previous[slot]
            self.return_to_go[slot] -= self.paying(dense, success, self.time, *taken, self.successes[slot])

    @torch.no_grad()
    def _remember(self, running: Running) -> None:
        slots, encoder = running.slots, self.model.encoder
        features = np.zeros((len(slots), encoder.size if encoder else 0), np.float32)
        if encoder and -self.time % self.config.execute < self.config.context:  # the next plan's window holds this step
            assert running.look
            features = encoder(torch.from_numpy(running.look()).to(self.model.device)).cpu().numpy()
        seen = np.hstack([running.observations, np.tile(self.task, (len(slots), 1)), features])
        step = seen, self.taken[slots], self.return_to_go[slots], self.time
        for history, value in zip(self.history, step, strict=True):
            history[:, :-1] = history[:, 1:]
            history[slots, -1] = value

    def window_and_noise(self, slots: Slots) -> tuple[Steps, Noise | None]:
        device = self.model.device
        steps = Steps(*(torch.from_numpy(history[slots]).flatten(0, 1) for history in self.history)).to(device)
        ends = torch.arange(1, len(slots) + 1, device=device) * self.config.context - 1
        window, _ = windows_at(steps, ends, self.config.context)
        if self.temperature == 0:
            return window, None
        rows = [self.rngs[slot].standard_normal(self.model.head.noise_size, np.float32) for slot in slots]
        return window, torch.from_numpy(np.stack(rows)).to(device)

    @torch.no_grad()
    def _plan(self, slots: Slots) -> Chunks:
        window, noise = self.window_and_noise(slots)
        return self.policy.plan(window, self.targets[slots], noise, self.temperature)
