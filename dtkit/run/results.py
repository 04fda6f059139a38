"""What a policy earns in rollouts, with its intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from dtkit.data.dataset import Dataset, relabel
from dtkit.data.rollouts import roll_out
from dtkit.policy import Actor, Policy
from dtkit.records.rewards import return_limits
from dtkit.support.devices import seeded, sharing_cores
from dtkit.support.errors import DtkitError
from dtkit.support.intervals import Interval, mean_interval, rate_interval


@dataclass(frozen=True, repr=False)
class Result:
    target: float
    episodes: Dataset  # under the policy's reward rule
    has_success: bool
    limits: Interval = (-math.inf, math.inf)  # of a return

    @property
    def returns(self) -> Float[np.ndarray, " episode"]:
        return self.episodes.returns

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def return_interval(self) -> Interval:
        return mean_interval(self.returns, self.limits)

    @property
    def success_rate(self) -> float:
        """NaN where the task has no success to reach."""
        return float(np.mean([episode.success for episode in self.episodes])) if self.has_success else math.nan

    @property
    def success_interval(self) -> Interval:
        successes = sum(episode.success for episode in self.episodes)
        return rate_interval(successes, len(self.episodes)) if self.has_success else (math.nan, math.nan)

    @property
    def scores(self) -> Float[np.ndarray, " episode"]:
        """Diffusion Policy's measure: each episode's best dense reward. NaN where the task is not scored so."""
        scored = self.episodes.spec.task.scoring.has_score
        return np.array([episode.dense.max() if scored else math.nan for episode in self.episodes])

    @property
    def score(self) -> float:
        return float(self.scores.mean())

    @property
    def score_interval(self) -> Interval:
        return mean_interval(self.scores, (0, 1))

    @property
    def _limit_columns(self) -> dict[str, float]:
        """For intervals that are made later, from tables."""
        return {"return_least": self.limits[0], "return_most": self.limits[1]}

    def table(self) -> pd.DataFrame:
        """One row an episode."""
        table = self.episodes.table()[["return", "success", "steps"]]
        return table.rename_axis("episode").reset_index().assign(**self._limit_columns)

    def row(self) -> dict[str, float]:
        measures = {
            "success": (self.success_rate, *self.success_interval),
            "return": (self.mean_return, *self.return_interval),
        }
        if self.episodes.spec.task.scoring.has_score:
            measures["score"] = (self.score, *self.score_interval)
        row = {"target": self.target, "episodes": len(self.episodes)}
        for name, (mean, low, high) in measures.items():
            row |= {name: mean, f"{name}_low": low, f"{name}_high": high}
        row["median_gap"] = float(np.median(np.abs(self.returns - self.target)))
        row["median_steps"] = float(np.median([len(episode) for episode in self.episodes]))
        return row | self._limit_columns

    @property
    def score_text(self) -> str:
        if math.isnan(self.score):
            return ""
        return "{:.3f} ({:.3f} to {:.3f})".format(self.score, *self.score_interval)

    @property
    def success_text(self) -> str:
        if not self.has_success:
            return ""
        return "{:.0%} ({:.0%} to {:.0%})".format(self.success_rate, *self.success_interval)

    @property
    def return_text(self) -> str:
        return "{:.1f} ({:.1f} to {:.1f})".format(self.mean_return, *self.return_interval)

    def __repr__(self) -> str:
        measures = {"score": self.score_text, "success": self.success_text, "return": self.return_text}
        listed = ", ".join(f"{name} {text}" for name, text in measures.items() if text)
        return f"{len(self.episodes)} episodes at target {self.target:.1f}: {listed}"


def check_policy(policy: object) -> None:
    if not isinstance(policy, Policy):
        raise DtkitError(f"Give a policy from train() or load_policy(run), not {policy!r}.")


def play(
    policy: Policy,
    targets: Sequence[float | None],
    seeds: Sequence[int],
    *,
    horizon: int | None = None,
    temperature: float | None = None,
    shift: str | Sequence[str] = (),
    **options: Any,
) -> Dataset:
    """Every target meets the same seeds, so that their differences are not those of the starts."""
    check_policy(policy)
    each_target = [policy.choose_target(target) for target in targets for _ in seeds]
    each_seed = [*seeds] * len(targets)

    def actor_for(batch: slice) -> Actor:
        return Actor(policy, each_target[batch], each_seed[batch], temperature)

    horizon = policy.horizon if horizon is None else horizon
    spec = policy.spec.in_look(shifts=[shift] if isinstance(shift, str) else shift)
    with sharing_cores(policy.model), seeded(policy.model.device, seeds[0] // 2**32):  # a user's head may sample
        return Dataset(roll_out(spec, actor_for, each_seed, horizon=horizon, **options), policy.spec)


def score(policy: Policy, targets: Sequence[float | None], seeds: Sequence[int], **options: Any) -> list[Result]:
    """One for each target."""
    data = relabel(play(policy, targets, seeds, **options), policy.rule)
    has_success = policy.model.problem.has_success or data.has_success
    horizon = options.get("horizon") or policy.horizon
    limits = return_limits(policy.rule, policy.spec.task.scoring.reward_limits, horizon)
    size = len(seeds)
    return [
        Result(policy.choose_target(target), data[index * size : (index + 1) * size], has_success, limits)
        for index, target in enumerate(targets)
    ]
