"""One round of practice in the simulator: batches of noisy episodes, each of which improves the next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from dtkit.data.dataset import Dataset, relabel
from dtkit.data.rollouts import Simulator, episode_seeds
from dtkit.method.inputs import Chunks
from dtkit.method.model import DecisionTransformer
from dtkit.policy import Actor, Slots
from dtkit.practice.correction import PractisedPolicy
from dtkit.practice.learner import Decisions, Learner
from dtkit.records.episodes import Episode
from dtkit.support.devices import seeded, sharing_cores
from dtkit.support.files import digest
from dtkit.support.progress import progress_bar

NOISE = 0.2  # as a share of the actions' deviation, where each step has its own
LOGIT_NOISE = 1.0  # where actions are choices
BATCH_DECISIONS = 16_000  # for one update of the correction
BATCH_EPISODES = (4, 128)
PATIENCE = 1.5  # times a typical success's length: an attempt that takes longer has failed

Row = dict[str, Any]  # what `Result.row` gives


@dataclass(frozen=True)
class Plan:
    """All that decides what a round does, besides the policy and the data."""

    seed: int
    updates: int  # of the correction, in a round
    episodes: int  # in a comparison
    horizon: int


def noise_deviation(model: DecisionTransformer, episodes: Sequence[Episode]) -> float:
    """In the model's units. Noise that is held for a chunk carries further than noise that changes at every step."""
    held = model.config.execute ** (1 / 3)
    if model.problem.discrete:
        return LOGIT_NOISE / held
    actions, observations = (
        torch.from_numpy(np.concatenate([getattr(episode, name) for episode in episodes])).to(model.device)
        for name in ("actions", "observations")
    )
    variance = model.inputs.encode(actions[:, None], observations).var(0, correction=0).mean()
    return NOISE * float(variance.sqrt()) / held


class Explorer(Actor):
    """Shifts each chunk by a learner's `network` and by noise, in place of the policy's own correction."""

    policy: PractisedPolicy

    def __init__(self, policy: PractisedPolicy, network: nn.Module, seeds: Sequence[int]) -> None:
        super().__init__(policy, [policy.default_target] * len(seeds), seeds)
        self.network = network
        self.decisions: list[list[Tensor]] = [[] for _ in seeds]  # each is the inputs, then the shift

    @torch.no_grad()
    def _plan(self, slots: Slots) -> Chunks:
        window, noise = self.window_and_noise(slots)
        chunks, inputs, _ = self.policy.uncorrected(window, self.targets[slots], noise, self.temperature)
        draws = np.stack([self.rngs[slot].standard_normal(self.problem.actions, np.float32) for slot in slots])
        shifts = self.network(inputs.cpu()) + torch.from_numpy(draws)
        for slot, row in zip(slots, torch.cat([inputs.cpu(), shifts], 1), strict=True):
            self.decisions[slot].append(row)
        shifted = chunks + self.policy.correction.deviation * shifts[:, None].to(chunks)
        return self.model.actions(shifted, window)


def decisions_of(explorers: Sequence[Explorer], episodes: Sequence[Episode], horizon: int) -> Decisions:
    """With the rewards of the episodes that they led to."""
    problem, execute = explorers[0].problem, explorers[0].config.execute
    rows = torch.stack([row for explorer in explorers for episode in explorer.decisions for row in episode])
    starts = [np.arange(0, len(episode), execute) for episode in episodes]
    rewards = [np.add.reduceat(episode.rewards, each) for episode, each in zip(episodes, starts, strict=True)]
    steps = torch.from_numpy(np.concatenate(starts))
    is_last = steps.roll(-1) == 0
    won = np.repeat([episode.success and problem.ends_at_goal for episode in episodes], [*map(len, starts)])
    return Decisions(
        inputs=rows[:, : -problem.actions],
        shifts=rows[:, -problem.actions :],
        rewards=torch.from_numpy(np.concatenate(rewards)).float(),
        clock=steps / horizon,
        is_last=is_last,
        wins=is_last & torch.from_numpy(won),
    )


def _horizon(policy: PractisedPolicy, plan: Plan, first: Row) -> int:
    """Failures are cut short, where that cannot raise their returns."""
    can_cut = policy.model.problem.ends_at_goal and first["success"] > 0.5 and first["return_least"] >= 0
    return min(plan.horizon, math.ceil(PATIENCE * first["median_steps"])) if can_cut else plan.horizon


def _play(
    policy: PractisedPolicy, learner: Learner, simulator: Simulator, seeds: range, horizon: int, bar: tqdm
) -> Dataset:
    """One batch of episodes, from which the correction then learns."""
    explorers: list[Explorer] = []

    def actor_for(part: slice) -> Explorer:
        explorers.append(Explorer(policy, learner.network, seeds[part]))
        return explorers[-1]

    episodes = relabel(Dataset(simulator.roll_out(actor_for, seeds, bar), policy.spec), policy.rule)
    learner.update(decisions_of(explorers, episodes, horizon), policy.correction)
    return episodes


def explore(
    policy: PractisedPolicy, learner: Learner, plan: Plan, rows: list[Row], workers: int | None
) -> tuple[Dataset, int]:
    """The round after `rows`, from starts that no other has: the episodes to keep, and the steps that it took.

    It changes the learner and the policy's correction.
    """
    number, horizon = len(rows), _horizon(policy, plan, rows[0])
    decisions = rows[-1]["mean_steps"] / policy.config.execute
    size = min(int(np.clip(BATCH_DECISIONS / decisions, *BATCH_EPISODES)), 2 * plan.episodes)
    starts = episode_seeds("practice", plan.seed, number * plan.updates * BATCH_EPISODES[1])[-plan.updates * size :]
    simulator = Simulator(policy.spec, size, horizon=horizon, workers=workers)
    bar = progress_bar(f"Practising, round {number}", len(starts), "episode")
    recorded: list[Episode] = []
    steps = 0
    seed = int(digest([plan.seed, number])[:8], 16)
    with simulator, bar, sharing_cores(policy.model), seeded(policy.model.device, seed):
        for first in range(0, len(starts), size):
            is_kept = not policy.spec.cameras or first + size == len(starts)  # pictures would fill a disk
            simulator.keep_pictures = is_kept
            batch = _play(policy, learner, simulator, starts[first : first + size], horizon, bar)
            recorded += batch if is_kept else []
            steps += sum(map(len, batch))
    labels: dict[str, Any] = {"quality": f"round {number}", "origin": "practice", "source": "practice"}
    named = (replace(each, name=f"round_{number}_{index}", **labels) for index, each in enumerate(recorded))
    return Dataset(named, policy.spec, policy.rule), steps
