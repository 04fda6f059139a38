"""From a dataset to what a run starts with: its problem, its config, its record and its buffers."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from dtkit.data.dataset import Dataset, check_labelled
from dtkit.data.filming import filmed
from dtkit.method import recipe
from dtkit.method.batches import Buffer
from dtkit.method.config import Config
from dtkit.method.limits import Limits, smooth_columns
from dtkit.method.model import DecisionTransformer
from dtkit.method.pauses import without_pauses
from dtkit.method.problem import Problem, locate, pose_problem
from dtkit.method.sampling import Split, split
from dtkit.records.episodes import Episode
from dtkit.records.mirror import reflected
from dtkit.records.rewards import Dense, Named, Progress, SuccessBonus, describe_rule, sample_rule
from dtkit.run.identity import arguments_digest
from dtkit.support.errors import DtkitError
from dtkit.support.tensors import weights_hash

# The data's fingerprint lacks these.
MEANING = ("tasks", "quaternions", "planar", "tracked", "hand", "frame", "action_kinds", "mirror")


def horizon_of(data: Dataset) -> int:
    """Long enough for every episode that a target could ask for."""
    wanted = data.filter(success=True) if data.has_success else data
    return max([data.spec.task.horizon, *map(len, wanted)]) or max(map(len, data))


def problem_of(data: Dataset) -> Problem:
    spec = data.spec
    goal = data.has_success, spec.task.scoring.ends_at_success or isinstance(data.rule, Progress)
    problem = pose_problem(data, locate(spec.columns, spec.slices), horizon_of(data), *goal, len(spec.cameras))
    return replace(problem, picture=spec.look.shape)


def settle(config: Config, data: Dataset) -> Config:
    """The config with nothing left open."""
    return recipe.settle(config, data, problem_of(data))


def check_rewards(data: Dataset, config: Config) -> None:
    """That the returns mean what this config takes them to."""
    if isinstance(data.rule, Named):
        raise data.rule.missing()
    if config.use_return or config.emphasis or config.episodes == "best":
        check_labelled(data, "Any recipe but plain BC")
    firsts = [1 + int(episode.successes.argmax()) for episode in data if episode.success]
    if config.use_return and isinstance(data.rule, SuccessBonus) and 0 < data.rule.bonus <= min(firsts, default=0):
        raise DtkitError(
            f"A bonus of {data.rule.bonus:g} is never paid, since the quickest success takes {min(firsts)} steps, so "
            f"no target could ask for speed. Give a larger one: relabel(data, SuccessBonus({2 * max(firsts)}))."
        )


def identity_of(data: Dataset, config: Config, problem: Problem) -> dict[str, Any]:
    assert data.rule
    meaning = {name: getattr(problem, name) for name in MEANING}
    return {"config": asdict(config), "data": data.fingerprint, "reward": describe_rule(data.rule), "problem": meaning}


def taught(data: Dataset, config: Config, problem: Problem) -> Sequence[Episode]:
    """Its episodes as the model learns them."""
    if not (config.drop_pauses and problem.rest):
        return data
    return without_pauses(data, data.rule or Dense(), bool(problem.cameras))


def record_of(data: Dataset, config: Config, problem: Problem) -> dict[str, Any]:
    """What a policy needs besides its identity."""
    assert data.rule
    returns, successes = data.returns, np.array([episode.success for episode in data])
    lessons = taught(data, config, problem)
    earned = np.array([episode.total for episode in lessons])
    target, won = np.percentile(earned, config.target_percentile), earned[successes]
    kept = set(split(lessons, config, problem)[0].episodes)
    are_commands = all(episode.origin == "lerobot" for episode in data)
    is_smooth = smooth_columns(problem, are_commands) & (not data.spec.task.engines)
    if len(won) and not won.min() <= target <= won.max():  # it must ask for a success, however rare those are
        target = np.percentile(won, config.target_percentile)
    outcome = f", of which {len(won):,} succeed" * data.has_success
    reward = " ".join(map(str, describe_rule(data.rule).values()))
    summary = [f"Data: {len(data):,} episodes of {data.spec}{outcome}. Reward: {reward}."]
    return {
        "summary": summary + recipe.explain(config, problem, data.spec.columns, data.spec.slices),
        "task": data.spec.describe(),
        "arguments": arguments_digest(data.spec),
        "problem": asdict(problem),
        "horizon": max(horizon_of(data), data.spec.horizon),
        "default_target": float(target),
        "reward_samples": sample_rule(data.rule, data),
        "limits": asdict(Limits.of(data, list(data.spec.slices.values()), is_smooth)),
        "trained_on": [episode.digest for episode, lesson in zip(data, lessons, strict=True) if lesson in kept],
        "returns": returns.tolist(),
        "successes": successes.tolist(),
    }


def inherited(record: dict[str, Any], first: dict[str, Any]) -> dict[str, Any]:
    """A fine-tuned run's record, with what its weights bring from the first run."""
    record = record | {"trained_on": sorted({*record["trained_on"], *first.get("trained_on", ())})}
    if "limits" in first and len(first["limits"]["low"]) == len(record["limits"]["low"]):
        record["limits"] = asdict(Limits(**record["limits"]).covering(Limits(**first["limits"])))
    return record | {name: first[name] for name in ["guidance", "has_keypoints"] if name in first}


def tuning(config: Config | None, first: Config) -> Config:
    """What it leaves open is the first run's, and so are the settings that say what the weights' outputs mean."""
    filled = (config or first).filled(asdict(first))
    return replace(filled, squash=first.squash, use_offsets=first.use_offsets)


def with_films(data: Dataset, model: DecisionTransformer, *, is_shifted: bool = False) -> list[Episode]:
    """Its episodes, with the films that this model's encoder trains from."""
    episodes = filmed(data, data.spec, is_shifted=is_shifted)
    if model.encoder is None:
        return episodes
    return model.encoder.precomputed(episodes, weights_hash(model.encoder.trunks.state_dict()))


def lessons_of(data: Dataset, model: DecisionTransformer, *, is_shifted: bool = False) -> list[Episode]:
    """Its episodes as they are `taught`, with their films."""
    each = zip(taught(data, model.config, model.problem), with_films(data, model, is_shifted=is_shifted), strict=True)
    return [replace(lesson, films=seen.films) if seen.films else lesson for lesson, seen in each]


def _with_reflections(part: Split, data: Dataset) -> Split:
    images = [reflected(episode, data.spec.columns, data.spec.slices) for episode in part.episodes]
    return Split(part.episodes + images, np.tile(part.probabilities, 2) / 2)


def prepare(data: Dataset, model: DecisionTransformer, device: torch.device) -> tuple[Buffer, Buffer | None]:
    """The training and held-out steps on the device, with the model's input statistics fitted to the first."""
    episodes = lessons_of(data, model.to(device), is_shifted=model.config.shift_look)
    kept, held_out = split(episodes, model.config, model.problem)
    if model.config.mirror and model.problem.mirror:
        kept, held_out = _with_reflections(kept, data), _with_reflections(held_out, data)
    training = Buffer(*kept, model.problem, device)
    model.fit_statistics(training, kept.episodes)
    return training, Buffer(*held_out, model.problem, device) if held_out.episodes else None
