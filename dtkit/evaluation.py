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

from dtkit import run_folder
from dtkit.data.dataset import Dataset, relabel
from dtkit.devices import seeded
from dtkit.episodes import Running, Vector
from dtkit.errors import DtkitError
from dtkit.intervals import Interval, clamped, mean_interval, rate_interval
from dtkit.policy import Policy
from dtkit.rewards import return_limits
from dtkit.rollouts import Actor, episode_seeds, roll_out
from dtkit.tasks import TaskLike, find_task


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
        return clamped(mean_interval(self.returns), self.limits)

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
        scored = self.episodes.spec.has_score
        return np.array([episode.dense.max() if scored else math.nan for episode in self.episodes])

    @property
    def score(self) -> float:
        return float(self.scores.mean())

    @property
    def score_interval(self) -> Interval:
        return clamped(mean_interval(self.scores), (0, 1))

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
        if self.episodes.spec.has_score:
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


@contextmanager
def sharing_cores(policy: Policy) -> Iterator[None]:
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
    data = relabel(_episodes(policy, targets, seeds, **options), policy.rule)
    has_success = policy.has_success or data.has_success
    limits = return_limits(policy.rule, policy.spec.reward_limits, options.get("horizon") or policy.horizon)
    size = len(seeds)
    return [
        Result(policy.choose_target(target), data[index * size : (index + 1) * size], has_success, limits)
        for index, target in enumerate(targets)
    ]


def _episodes(
    policy: Policy,
    targets: Sequence[float | None],
    seeds: Sequence[int],
    *,
    horizon: int | None = None,
    temperature: float | None = None,
    **options: Any,
) -> Dataset:
    check_policy(policy)
    each_target = [policy.choose_target(target) for target in targets for _ in seeds]
    each_seed = [*seeds] * len(targets)

    def actor_for(batch: slice) -> Actor:
        return policy.actor(each_target[batch], each_seed[batch], temperature)

    horizon = policy.horizon if horizon is None else horizon
    device = policy.device
    with sharing_cores(policy), seeded(device, seeds[0] // 2**32):  # for a user's head that samples
        return Dataset(roll_out(policy.spec, actor_for, each_seed, horizon=horizon, **options), policy.spec)


def check_policy(policy: object) -> None:
    if not isinstance(policy, Policy):
        raise DtkitError(f"Give a policy from train() or load_policy(run), not {policy!r}.")


def evaluate(
    policy: Policy,
    target: float | None = None,
    episodes: int = 100,
    seed: int = 0,
    *,
    temperature: float | None = None,
    horizon: int | None = None,
    engine: str | None = None,
    workers: int | None = None,
) -> Result:
    """Exactly `episodes` seeded episodes. The default target is the policy's, and the temperature its config's."""
    seeds = episode_seeds("evaluation", seed, episodes)
    options = {"temperature": temperature, "horizon": horizon, "engine": engine, "workers": workers}
    (result,) = score(policy, [target], seeds, label="Evaluating", **options)
    if (target, temperature, horizon, engine) == (None,) * 4:
        run_folder.note_scores(policy, result.row())
    return result


def sweep(
    policy: Policy, episodes: int = 50, seed: int = 0, *, targets: int | Sequence[float] = 7, **options: Any
) -> pd.DataFrame:
    """`evaluate` at each target, or at that many across the data, one row each. It takes the same options."""
    check_policy(policy)
    targets = list(targets) if isinstance(targets, Iterable) else policy.targets(targets)
    results = score(policy, targets, episode_seeds("evaluation", seed, episodes), label="Sweeping", **options)
    return pd.DataFrame([result.row() | {"in_data": policy.covers(result.target)} for result in results])


class Observation(np.ndarray):
    """A flat observation whose parts can also be taken by name."""

    parts: dict[str, np.ndarray]

    def __getitem__(self, index: Any) -> Any:
        return self.parts[index] if isinstance(index, str) else np.asarray(self)[index]


def collect(
    task: TaskLike,
    policy: Policy | Callable[[Vector], Any],
    episodes: int,
    seed: int = 0,
    *,
    target: float | None = None,
    quality: str = "unlabelled",
    **options: Any,
) -> Dataset:
    """Record a trained policy, or any function from an observation to an action, with the dense reward."""
    spec = find_task(task).with_own_cameras()
    options["keep_pictures"] = True
    seeds = episode_seeds("collection", seed, episodes)
    if not isinstance(policy, Policy):
        function = policy

        def actor(running: Running) -> np.ndarray:
            observation = running.observations[0].copy().view(Observation)
            observation.parts = {key: running.observations[0, at].copy() for key, at in spec.columns.items()}
            if spec.cameras and running.look:
                observation.parts |= dict(zip(spec.cameras, running.look()[0], strict=True))
            return spec.limit(np.array([function(observation)]))

        # One episode at a time, because the function may keep state.
        recorded = roll_out(spec, lambda batch: actor, seeds, one_at_a_time=True, label="Collecting", **options)
    else:
        if not policy.spec.engines:
            policy = replace(policy, spec=spec, horizon=spec.rollout_horizon)
        if spec.name != policy.task:
            raise DtkitError(f"This policy was trained on {policy.spec}, so it cannot record {spec}.")
        spec = policy.spec.bound(spec)
        policy = replace(policy, spec=spec)
        recorded = list(_episodes(policy, [target], seeds, label="Collecting", **options))
    return Dataset((replace(each, quality=quality, name=f"demo_{n}") for n, each in enumerate(recorded)), spec)
