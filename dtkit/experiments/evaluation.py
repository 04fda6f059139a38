"""Rolling policies out: scores, sweeps over targets, and new data."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from dtkit.data.dataset import Dataset, relabel
from dtkit.episodes import Vector
from dtkit.errors import DtkitError, check_count
from dtkit.experiments.intervals import Interval, mean_interval, rate_interval
from dtkit.learn.policy import Pilot, Policy
from dtkit.sim.rollout import episode_seeds, roll_out
from dtkit.sim.tasks import Task, find_task


@dataclass(frozen=True, repr=False)
class Result:
    target: float
    episodes: Dataset  # under the policy's reward rule
    has_success: bool

    @property
    def returns(self) -> Float[np.ndarray, " episode"]:
        return self.episodes.returns

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def return_interval(self) -> Interval:
        return mean_interval(self.returns)

    @property
    def success_rate(self) -> float:
        """NaN where the task has no success to reach."""
        return float(np.mean([episode.success for episode in self.episodes])) if self.has_success else math.nan

    @property
    def success_interval(self) -> Interval:
        successes = sum(episode.success for episode in self.episodes)
        return rate_interval(successes, len(self.episodes)) if self.has_success else (math.nan, math.nan)

    def row(self) -> dict[str, float]:
        return {
            "target": self.target,
            "episodes": len(self.episodes),
            "success": self.success_rate,
            **dict(zip(("success_low", "success_high"), self.success_interval, strict=True)),
            "return": self.mean_return,
            **dict(zip(("return_low", "return_high"), self.return_interval, strict=True)),
            "median_gap": float(np.median(np.abs(self.returns - self.target))),
            "median_steps": float(np.median([len(episode) for episode in self.episodes])),
        }

    @property
    def success_text(self) -> str:
        return "{:.0%} ({:.0%} to {:.0%})".format(self.success_rate, *self.success_interval) * self.has_success

    @property
    def return_text(self) -> str:
        return "{:.1f} ({:.1f} to {:.1f})".format(self.mean_return, *self.return_interval)

    def __repr__(self) -> str:
        success = f"success {self.success_text}, " * self.has_success
        return f"{len(self.episodes)} episodes at target {self.target:.1f}: {success}return {self.return_text}"


@contextmanager
def _sharing_cores(policy: Policy) -> Iterator[None]:
    """torch's idle threads spin on the cores that physics needs. Only a large model earns them."""
    threads = torch.get_num_threads()
    if policy.config.context * policy.config.width**2 < 100_000:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def score(policy: Policy, targets: Sequence[float | None], seeds: Sequence[int], **options: Any) -> list[Result]:
    """Every target meets the same seeds, so that their differences are not those of the starts."""
    if not isinstance(policy, Policy):
        raise DtkitError(f"Give a policy from train() or load_policy(run), not {policy!r}.")
    chosen = [policy.choose_target(target) for target in targets]
    wanted = [target for target in chosen for _ in seeds]
    with _sharing_cores(policy):
        episodes = roll_out(policy.spec, lambda wave: Pilot(policy, wanted[wave]), [*seeds] * len(chosen), **options)
    data, size = relabel(Dataset(tuple(episodes), policy.spec), policy.rule), len(seeds)
    return [Result(target, data[n * size : (n + 1) * size], policy.has_success) for n, target in enumerate(chosen)]


def evaluate(
    policy: Policy,
    target: float | None = None,
    episodes: int = 100,
    seed: int = 0,
    *,
    horizon: int | None = None,
    engine: str | None = None,
    workers: int | None = None,
) -> Result:
    """Exactly `episodes` seeded episodes. With no target, the policy's default."""
    seeds = episode_seeds("evaluation", seed, episodes)
    return score(policy, [target], seeds, horizon=horizon, engine=engine, workers=workers, label="Evaluating")[0]


def between_percentiles(returns: Float[np.ndarray, " episode"], low: float, high: float, count: int) -> list[float]:
    return np.linspace(np.percentile(returns, low), np.percentile(returns, high), count).tolist()


def spread_targets(policy: Policy, count: int) -> list[float]:
    """Targets across the data's returns. Successes lie in a narrow band, so most go there, and one to failures."""
    check_count("targets", count, 2)
    won, lost = policy.returns[policy.successes], policy.returns[~policy.successes]
    if len(won) < 2:
        return sorted(set(between_percentiles(policy.returns, 5, policy.config.target_percentile, count)))
    low = [float(np.median(lost))] if len(lost) else []
    return sorted({*low, *between_percentiles(won, 5, 95, count - len(low))})


def sweep(
    policy: Policy, episodes: int = 50, seed: int = 0, *, targets: int | Sequence[float] = 7, **options: Any
) -> pd.DataFrame:
    """`evaluate` at each target, or at that many across the data, one row each. It takes the same options."""
    targets = targets if isinstance(targets, Iterable) else spread_targets(policy, targets)
    results = score(policy, targets, episode_seeds("evaluation", seed, episodes), label="Sweeping", **options)
    return pd.DataFrame([result.row() | {"in_data": policy.covers(result.target)} for result in results])


def collect(
    task: str | Task,
    policy: Policy | Callable[[Vector], Any],
    episodes: int,
    seed: int = 0,
    *,
    target: float | None = None,
    quality: str = "unlabelled",
    **options: Any,
) -> Dataset:
    """Record a trained policy, or any function from an observation to an action, with the dense reward."""
    spec, seeds = find_task(task), episode_seeds("collection", seed, episodes)
    if isinstance(policy, Policy):
        if policy.spec.engine != "none":
            if spec.name != policy.task:
                raise DtkitError(f"This policy was trained on {policy.spec}, so it cannot record {spec}.")
            spec = policy.spec
        recorded = score(replace(policy, spec=spec), [target], seeds, label="Collecting", **options)[0].episodes
        rolled = [replace(episode, rewards=episode.dense) for episode in recorded]
    else:
        limit = 1 if spec.engine == "compiled" else None  # record what the controller lets through

        def actor(live: np.ndarray, seen: np.ndarray, dense: np.ndarray) -> np.ndarray:
            action = np.array([policy(seen[0].copy())])
            return action.clip(-limit, limit) if limit else action

        # One episode at a time, because the function may keep state.
        rolled = roll_out(spec, lambda wave: actor, seeds, one_at_a_time=True, label="Collecting", **options)
    return Dataset(tuple(replace(each, quality=quality, name=f"demo_{n}") for n, each in enumerate(rolled)), spec)
