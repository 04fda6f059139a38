"""A trained model, with all that is needed to drive it."""

import math
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

from dtkit.data.rewards import Rule, step_reward
from dtkit.errors import DtkitError
from dtkit.learn.config import Config
from dtkit.learn.model import DecisionTransformer
from dtkit.learn.windows import Steps, action_vectors, cut
from dtkit.sim.tasks import Task

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False, repr=False)
class Policy:
    model: DecisionTransformer
    spec: Task
    rule: Rule
    returns: Float[np.ndarray, " episode"]  # of the data's episodes
    successes: Bool[np.ndarray, " episode"]
    run: Path
    step: int = 0
    log: list[dict[str, Any]] = field(default_factory=list)
    _pilot: "Pilot | None" = None

    def __repr__(self) -> str:
        return f"Policy({self.task}, step {self.step} of {self.config.steps}, default target {self.default_target:.1f})"

    @property
    def task(self) -> str:
        return self.spec.name

    @property
    def config(self) -> Config:
        return self.model.config

    @property
    def has_success(self) -> bool:
        return self.model.features.shape.has_success

    @property
    def default_target(self) -> float:
        """A percentile of the data's returns: the 95th in the paper's presets."""
        return float(np.percentile(self.returns, self.config.target_percentile))

    @property
    def metrics(self) -> "pd.DataFrame":
        """The training log, one row a logged step."""
        import pandas as pd

        return pd.DataFrame(self.log)

    def choose_target(self, target: float | None) -> float:
        if target is not None and not (isinstance(target, Real) and math.isfinite(target)):
            raise DtkitError(f"A target is a finite return, not {target!r}.")
        return self.default_target if target is None else float(target)

    def covers(self, target: float) -> bool:
        """False beyond the data's returns, and in a gap between them."""
        low, high = self.returns.min(), self.returns.max()
        return bool(low <= target <= high and np.abs(self.returns - target).min() <= 0.05 * (high - low))

    def reset(self, target: float | None = None) -> None:
        """Start an episode of your own loop."""
        self._pilot = Pilot(self, [self.choose_target(target)])

    def act(self, observation: ArrayLike, reward: float | None = 0.0) -> Shaped[np.ndarray, "..."]:
        """`reward` is what the environment gave for the last action. The policy applies its own rule to it."""
        if self._pilot is None:
            raise DtkitError("Call reset(target) at the start of each episode, before act().")
        seen = np.array(observation, dtype=np.float32).reshape(1, -1)
        return self._pilot(np.array([0]), seen, np.array([reward or 0.0]))[0]


class Pilot:
    """Drives a batch of episodes that began together, with one call of the model for all of them."""

    def __init__(self, policy: Policy, targets: list[float]) -> None:
        self.model, self.rule, self.shape = policy.model.eval(), policy.rule, policy.model.features.shape
        size = len(targets), policy.config.context
        self.recent: list[np.ndarray] = [  # each episode's last steps, in the order of `Steps`
            np.zeros((*size, self.shape.observations), np.float32),
            np.zeros((*size, self.shape.actions), np.float32),
            np.zeros(size, np.float32),
            np.zeros(size, np.int64),
        ]
        self.plan = np.zeros((len(targets), policy.config.chunk, self.shape.actions), np.float32)
        self.remaining, self.time = np.array(targets, dtype=float), 0
        discrete = self.shape.discrete
        self.last = np.zeros(len(targets), np.int64) if discrete else np.zeros_like(self.plan[:, 0])

    def __call__(
        self, live: Int[np.ndarray, " live"], observations: Float[np.ndarray, "live size"], dense: np.ndarray
    ) -> Shaped[np.ndarray, "live ..."]:
        if observations.shape[1] != self.shape.observations or not np.isfinite(observations).all():
            raise DtkitError(f"The policy expects {self.shape.observations} finite numbers; got {observations[0]}.")
        config, last = self.model.config, self.last[live]
        if self.time:  # an episode still running has not succeeded
            steps = zip(dense.tolist(), self.recent[0][live, -1], last, strict=True)
            self.remaining[live] -= [step_reward(self.rule, reward, False, self.time, *step) for reward, *step in steps]
        now = observations, action_vectors(last, self.shape.choices) * (self.time > 0), self.remaining[live], self.time
        for history, value in zip(self.recent, now, strict=True):
            history[:, :-1] = history[:, 1:]
            history[live, -1] = value
        if self.time % config.execute == 0:
            device = self.model.norm.weight.device
            tape = Steps(*(torch.from_numpy(history[live]).flatten(0, 1) for history in self.recent)).to(device)
            ends = torch.arange(1, len(live) + 1, device=device) * config.context - 1
            with torch.no_grad():
                self.plan[live] = self.model.act(cut(tape, ends, config.context)[0]).cpu().numpy()
        actions = self.plan[live, self.time % config.execute]
        self.last[live] = actions.argmax(-1) if self.shape.discrete else actions
        self.time += 1
        return self.last[live]
