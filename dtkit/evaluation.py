"""Rolling policies out: scores, sweeps over targets, and new data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dtkit.data.dataset import Dataset, declare
from dtkit.data.rollouts import episode_seeds, roll_out
from dtkit.policy import Policy
from dtkit.records.episodes import Running, Vector
from dtkit.records.named import NamedArray
from dtkit.run.results import Result, check_policy, play, score
from dtkit.run.table import note_scores
from dtkit.support.errors import DtkitError
from dtkit.tasks.finding import TaskLike, find_spec


def evaluate(
    policy: Policy,
    target: float | None = None,
    episodes: int = 100,
    seed: int = 0,
    *,
    temperature: float | None = None,
    horizon: int | None = None,
    engine: str | None = None,
    shift: str | Sequence[str] = (),
    workers: int | None = None,
) -> Result:
    """Exactly `episodes` seeded episodes. The default target is the policy's, and the temperature its config's.

    `shift` names what changes at random in each episode's pictures: `lighting`, `colours`, `cameras`, or a list.
    """
    seeds = episode_seeds("evaluation", seed, episodes)
    options = {"temperature": temperature, "horizon": horizon, "engine": engine, "workers": workers}
    (result,) = score(policy, [target], seeds, label="Evaluating", shift=shift, **options)
    if (target, temperature, horizon, engine) == (None,) * 4 and not shift:
        note_scores(policy, result.row())
    return result


def sweep(
    policy: Policy, episodes: int = 50, seed: int = 0, *, targets: int | Sequence[float] = 7, **options: Any
) -> pd.DataFrame:
    """`evaluate` at each target, or at that many across the data, one row each. It takes the same options."""
    check_policy(policy)
    targets = list(targets) if isinstance(targets, Iterable) else policy.targets(targets)
    results = score(policy, targets, episode_seeds("evaluation", seed, episodes), label="Sweeping", **options)
    return pd.DataFrame([result.row() | {"in_data": policy.covers(result.target)} for result in results])


def collect(
    task: TaskLike,
    policy: Policy | Callable[[Vector], Any],
    episodes: int,
    seed: int = 0,
    *,
    target: float | None = None,
    quality: str = "unlabelled",
    columns: Mapping[str, Any] | None = None,
    **options: Any,
) -> Dataset:
    """Record a trained policy, or any function from an observation to an action, with the dense reward."""
    spec = find_spec(task)
    options["keep_pictures"] = True
    seeds = episode_seeds("collection", seed, episodes)
    if not isinstance(policy, Policy):
        function = policy

        def actor(running: Running) -> np.ndarray:
            parts = {key: running.observations[0, at].copy() for key, at in spec.slices.items()}
            if spec.cameras and running.look:
                parts |= dict(zip(spec.cameras, running.look()[0], strict=True))
            return spec.task.limit(np.array([function(NamedArray.of(running.observations[0], parts))]))

        # One episode at a time, because the function may keep state.
        recorded = roll_out(spec, lambda batch: actor, seeds, one_at_a_time=True, label="Collecting", **options)
    else:
        if not policy.engines:
            policy = replace(
                policy, spec=replace(spec, look=policy.spec.look), record=policy.record | {"horizon": spec.horizon}
            )
        if spec.task.name != policy.task:
            raise DtkitError(f"This policy was trained on {policy.spec}, so it cannot record {spec}.")
        spec = policy.spec.bound(spec)
        recorded = list(play(replace(policy, spec=spec), [target], seeds, label="Collecting", **options))
    named = (replace(episode, quality=quality, name=f"demo_{index}") for index, episode in enumerate(recorded))
    return declare(Dataset(named, spec), columns)
