"""One round of practice in the simulator: batches of noisy episodes, each of which improves the next."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Shaped
from tqdm import tqdm

from dtkit.data.dataset import Dataset, relabel
from dtkit.devices import seeded
from dtkit.episodes import Episode
from dtkit.evaluation import sharing_cores
from dtkit.files import digest
from dtkit.method.residual import Explorer, Residual
from dtkit.policy import Policy
from dtkit.progress import progress_bar
from dtkit.rollouts import Simulator, episode_seeds

BATCH_STEPS = 16_000  # simulator steps for one update of the correction
BATCH_EPISODES = (4, 128)
EARLY = 0.3  # the share of a round's batches that its correction has since outgrown
PATIENCE = 1.5  # times a typical success's length: an attempt that takes longer has failed

Actions = Shaped[np.ndarray, "step ..."]
Row = dict[str, Any]  # what `Result.row` gives


@dataclass(frozen=True)
class Plan:
    """All that decides what a round does, besides the policy and the data."""

    seed: int
    updates: int  # of the correction, in a round
    episodes: int  # in a comparison
    horizon: int


def _horizon(policy: Policy, plan: Plan, last: Row) -> int:
    """Failures are cut short, where that cannot raise their returns."""
    can_cut = policy.model.shape.ends_at_goal and last["success"] > 0.5 and last["return_least"] >= 0
    return min(plan.horizon, math.ceil(PATIENCE * last["median_steps"])) if can_cut else plan.horizon


def _play(
    policy: Policy, residual: Residual, simulator: Simulator, seeds: range, strengths: list[float], bar: tqdm
) -> list[tuple[Episode, Actions]]:
    """One batch of episodes, from which the correction then learns. Each comes with its actions before the noise."""
    explorers: list[Explorer] = []

    def actor_for(part: slice) -> Explorer:
        aims = policy.rule, [policy.default_target] * len(seeds[part]), seeds[part], policy.choose_temperature(None)
        explorers.append(Explorer(residual, strengths[part], *aims))
        return explorers[-1]

    episodes = relabel(Dataset(simulator.roll_out(actor_for, seeds, bar), policy.spec), policy.rule)
    residual.update([each for explorer in explorers for each in explorer.decisions], episodes)
    plans = (np.concatenate(each) for explorer in explorers for each in explorer.plans)
    return [(episode, meant[: len(episode)]) for episode, meant in zip(episodes, plans, strict=True)]


def explore(
    policy: Policy, data: Dataset, plan: Plan, number: int, last: Row, workers: int | None
) -> tuple[Dataset, Actions]:
    """A round's episodes, from starts that no other round has, and the actions that were meant, end to end."""
    size = min(int(np.clip(BATCH_STEPS / last["mean_steps"], *BATCH_EPISODES)), 2 * plan.episodes)
    # The last batch plays the correction from backwards to forwards, so that the slider learns what it does.
    batches = [[1.0] * size] * plan.updates + [np.linspace(-1, 1, size).tolist()]
    starts = episode_seeds("practice", plan.seed, number * len(batches) * BATCH_EPISODES[1])[-len(batches) * size :]
    simulator = Simulator(policy.spec, size, horizon=_horizon(policy, plan, last), workers=workers, keep_pictures=True)
    bar = progress_bar(f"Practising, round {number}", len(starts), "episode")
    recorded: list[tuple[Episode, Actions]] = []
    with simulator, bar, sharing_cores(policy), seeded(policy.device, int(digest([plan.seed, number])[:8], 16)):
        residual = Residual(policy.model, data[:: 1 + len(data) // 200])
        for strengths in batches:
            recorded += _play(policy, residual, simulator, starts[len(recorded) :][:size], strengths, bar)
    labels: dict[str, Any] = {"quality": f"round {number}", "origin": "practice", "source": "practice"}
    named = (replace(each, name=f"round_{number}_{index}", **labels) for index, (each, _) in enumerate(recorded))
    return Dataset(named, policy.spec, policy.rule), np.concatenate([meant for _, meant in recorded])


def favoured(latest: Dataset, plan: Plan) -> np.ndarray:
    """The good episodes among a round's later batches, which the best correction played.

    Chosen by return alone, the data's luckiest episodes would outnumber them, and the round would teach nothing.
    """
    size = len(latest) // (plan.updates + 1)
    indices = np.arange(int(plan.updates * EARLY) * size, plan.updates * size)
    good = np.array([episode.success for episode in latest[indices]])
    if good.mean() < 0.25:
        good = latest.returns[indices] >= np.percentile(latest.returns[indices], 40)
    return indices[good]
