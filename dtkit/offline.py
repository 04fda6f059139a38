"""Judging a policy with no robot and no simulator: its plans along recorded episodes, against what was done."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float, Int

from dtkit.data.dataset import Dataset, with_reward
from dtkit.method.batches import Buffer
from dtkit.method.problem import Problem
from dtkit.policy import Policy
from dtkit.records.columns import ACTION
from dtkit.records.episodes import Episode
from dtkit.run.preparing import lessons_of
from dtkit.run.results import check_policy
from dtkit.support.devices import sharing_cores
from dtkit.support.errors import DtkitError
from dtkit.tasks.spec import Spec

MAX_EPISODES = 100
MAX_PLANS = 4000
PIECE = 256  # plans at once
TARGETS = 5
PHASES = 5

Chunks = Float[np.ndarray, "plan ahead action"]


class Plans(NamedTuple):
    """The actions that a policy would take from each of some recorded steps, in the data's units."""

    planned: Chunks
    recorded: Chunks
    still: Chunks  # what would hold the robot where it is
    is_real: Bool[np.ndarray, "plan ahead"]  # false past an episode's end, and in a bad stretch
    is_rate: Bool[np.ndarray, " action"]


def _at_rest(policy: Policy) -> Float[np.ndarray, " action"]:
    """What stops each rate or key press. The others are NaN: a target stays at its position, and the rest repeat."""
    problem = policy.model.problem
    rest = np.array(problem.rest or [None] * problem.actions, float)
    kinds = [part.kind for part in policy.spec.columns.of_key(ACTION) for _ in range(part.size)]
    rest[[column for column, kind in enumerate(kinds) if kind in ("rate", "move", "turn")]] = 0
    return rest


@torch.no_grad()
def plans_along(policy: Policy, buffer: Buffer, places: Int[np.ndarray, " plan"], target: float, ahead: int) -> Plans:
    """The likeliest plans, as if the policy had been asked for `target` and had so far done what was recorded."""
    model, config = policy.model.eval(), policy.config

    def pieces() -> Iterator[list[torch.Tensor]]:
        for ends in torch.as_tensor(places, device=buffer.device).split(PIECE):
            batch = model.completed(buffer.batch(ends, config.context, config.chunk), buffer)
            totals = buffer.steps.return_to_go[ends - buffer.steps.time[ends]]
            window = batch.window._replace(return_to_go=batch.window.return_to_go + (target - totals)[:, None])
            planned = policy.plan(window, torch.full_like(totals, target), None, 0)
            recorded = buffer.batch(ends, 1, config.chunk)
            if model.inputs.hand and recorded.hands is not None:  # as they would be followed along the recorded path
                planned = model.inputs.followed(planned, recorded.hands[:, 0, :1], recorded.hands[:, 0])
            if model.problem.discrete:
                planned = torch.nn.functional.one_hot(planned.argmax(-1), model.problem.actions).float()
            previous = buffer.actions[ends - (buffer.steps.time[ends] > 0).long()]
            for column, position in enumerate(model.problem.tracked):
                if position is not None:
                    previous[:, column] = window.observation[:, -1, position]
            still = previous[:, None].expand_as(planned)
            yield [part[:, :ahead] for part in (planned, recorded.actions[:, 0], still, recorded.mask[:, 0])]

    with sharing_cores(model):
        planned, recorded, still, is_real = (torch.cat(parts).cpu().numpy() for parts in zip(*pieces(), strict=True))
    rest = _at_rest(policy)
    return Plans(planned, recorded, np.where(np.isnan(rest), still, rest), is_real, ~np.isnan(rest))


def action_names(spec: Spec, problem: Problem) -> list[str]:
    choices = [f"choice {problem.first_choice + index}" for index in range(problem.actions)]
    return choices if problem.discrete else spec.columns.names(ACTION, problem.actions)


def suited(policy: Policy, data: Dataset) -> Dataset:
    """The data under the policy's rule."""
    check_policy(policy)
    problem = policy.model.problem
    if not (isinstance(data, Dataset) and len(data)):
        raise DtkitError(f"This needs a dataset with at least one episode, not {data!r}.")
    sizes = data[0].observations.shape[1], problem.vectors(data[0].actions[:1]).shape[1]
    if data.keys != policy.keys or sizes != (problem.observations, problem.actions):
        raise DtkitError(
            f"The policy was trained on other keys or sizes than {data} has. Load it with keys={policy.keys}."
        )
    if data.spec.names(sizes[0]) != policy.spec.names(sizes[0]) and data.spec.declared.parts:
        raise DtkitError(f"The columns of {data} are not named as the policy's are, or not in the same order.")
    return with_reward(Dataset(data, replace(data.spec, look=policy.spec.look), data.rule), policy.rule)


def unseen(policy: Policy, data: Sequence[Episode]) -> Bool[np.ndarray, " episode"]:
    """A run from before 0.4.0 does not say what it was trained on."""
    trained_on = set(policy.record.get("trained_on", ()))
    return np.array([bool(trained_on) and episode.digest not in trained_on for episode in data])


def buffer_of(policy: Policy, episodes: Sequence[Episode]) -> Buffer:
    return Buffer(episodes, np.ones(len(episodes)), policy.model.problem, policy.model.device)


def _scale(plans: Plans) -> Float[np.ndarray, " action"]:
    """One over each column's deviation, so that its units do not matter."""
    spread = plans.recorded.std((0, 1))
    return np.divide(1, spread, np.zeros_like(spread), where=spread > 1e-6 * np.abs(plans.recorded).max((0, 1)))


def _mean(values: Chunks, plans: Plans) -> Float[np.ndarray, " action"]:
    return np.abs(values[plans.is_real]).mean(0)


def motion(plans: Plans) -> float:
    """How far they get, where the recordings get 1. Each joint counts by its share of its own range."""

    def travel(chunks: Chunks) -> float:
        moved = chunks - plans.still
        ends = moved[:, -1] - moved[:, 0] * (chunks.shape[1] > 1)
        return np.abs(np.where(plans.is_rate, moved.sum(1), ends)).mean(0) @ _scale(plans)

    return float(travel(plans.planned) / max(travel(plans.recorded), 1e-9))


@dataclass(frozen=True, repr=False)
class Offline:
    plans: dict[float, Plans]  # for each target. The first is the default.
    phases: Int[np.ndarray, " plan"]  # the part of its episode that each plan is in
    names: list[str]
    episodes: int
    is_held_out: bool

    def table(self) -> pd.DataFrame:
        """Each joint's mean absolute error in its own units, for the policy and for holding still."""
        plans = next(iter(self.plans.values()))
        error, of_still = (_mean(each - plans.recorded, plans) for each in (plans.planned, plans.still))
        ratio = error / np.where(of_still > 0, of_still, np.nan)
        columns = {"error": error, "holding still": of_still, "ratio": ratio}
        return pd.DataFrame(columns, pd.Index(self.names, name="joint"))

    @property
    def score(self) -> float:
        """1 less the geometric mean of two errors of the next action, in deviations of the recorded ones.

        One is the plain error. The other is the bias in each phase, which adds up along a rollout. People's own
        variation, which is most of the plain error, averages out of it.
        """
        plans = next(iter(self.plans.values()))
        scale = _scale(plans)
        errors = ((plans.planned - plans.recorded) * scale)[:, 0, scale > 0]
        if not errors.size:
            raise DtkitError("These episodes' actions never change, so no error can be set against their spread.")
        bias = np.mean([np.abs(errors[self.phases == phase].mean(0)) for phase in np.unique(self.phases)])
        return float(1 - np.sqrt(np.abs(errors).mean() * bias))

    def by_target(self) -> pd.DataFrame:
        """How far each target's plans get, where the recordings get 1."""
        motions = {target: motion(plans) for target, plans in sorted(self.plans.items())}
        return pd.Series(motions).rename_axis("target").to_frame("motion")

    def __repr__(self) -> str:
        kind = "held-out episodes" if self.is_held_out else "episodes that it may have been trained on"
        return (
            f"Offline score {self.score:.2f} on {self.episodes} {kind}, where 1 is exact."
            f"\n{self.table().to_string(float_format='{:.3g}'.format)}"
        )


def evaluate_offline(policy: Policy, data: Dataset) -> Offline:
    """On the episodes that are not known failures: those that training never saw or, if there are none, all."""
    data = suited(policy, data)
    is_usable = np.array([not episode.marked("bad").all() for episode in data])
    is_wanted = is_usable & [episode.success or not episode.is_labelled for episode in data]
    is_unseen = unseen(policy, data)
    choices = [is_wanted & is_unseen, is_wanted, is_usable & is_unseen, is_usable]
    chosen = next((np.flatnonzero(each) for each in choices if each.any()), None)
    if chosen is None:
        raise DtkitError("Every step of the data is labelled bad, so there is nothing to compare with.")
    chosen = chosen[:: 1 + (len(chosen) - 1) // MAX_EPISODES]
    episodes = lessons_of(data[chosen], policy.model)
    buffer = buffer_of(policy, episodes)
    places = np.flatnonzero(buffer.good_steps.cpu().numpy())
    places = places[:: 1 + len(places) // MAX_PLANS]
    targets = dict.fromkeys([policy.default_target, *policy.targets(TARGETS)])
    plans = {target: plans_along(policy, buffer, places, target, policy.config.execute) for target in targets}
    phases = (PHASES * buffer.steps.time // (buffer.steps.time + buffer.steps_after + 1)).cpu().numpy()[places]
    return Offline(
        plans, phases, action_names(policy.spec, policy.model.problem), len(chosen), bool(is_unseen[chosen].all())
    )
