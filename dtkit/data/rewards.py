"""Reward rules. Relabelling and rollouts both go through `step_reward`, so they cannot disagree."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from dtkit.episodes import Episode, Vector
from dtkit.errors import DtkitError, check_choice

# Takes the dense reward, success, the step's number from 1, the observation acted on, and the action.
Rule = Callable[[float, bool, int, Vector, Vector], float]


@dataclass(frozen=True)
class Dense:
    """The simulator's shaped reward."""

    def __call__(self, dense: float, success: bool, step: int, observation: Vector, action: Vector) -> float:
        return dense


@dataclass(frozen=True)
class Sparse:
    """1 on success and 0 otherwise."""

    def __call__(self, dense: float, success: bool, step: int, observation: Vector, action: Vector) -> float:
        return float(success)


@dataclass(frozen=True)
class SuccessBonus:
    """The paper's Equation 1: the dense reward, plus `bonus - step` on success."""

    bonus: float = 500

    def __post_init__(self) -> None:
        if not isinstance(self.bonus, Real) or not 0 <= self.bonus < math.inf:
            raise DtkitError(f"The bonus must be a number from 0 up, not {self.bonus!r}.")
        object.__setattr__(self, "bonus", float(self.bonus))

    def __call__(self, dense: float, success: bool, step: int, observation: Vector, action: Vector) -> float:
        return dense + success * max(self.bonus - step, 0)


@dataclass(frozen=True)
class Named:
    """Stands in for a user's function after loading: files hold its name, never its code."""

    name: str

    def __call__(self, dense: float, success: bool, step: int, observation: Vector, action: Vector) -> float:
        raise self.missing()

    def missing(self) -> DtkitError:
        return DtkitError(
            f"The rewards came from your function {self.name!r}, which files hold by name only. "
            f"Rollouts need it, so pass it again: relabel(data, {self.name})."
        )


RULES: dict[str, Any] = {"dense": Dense, "sparse": Sparse, "bonus": SuccessBonus, "function": Named}


def name_of(thing: object) -> str:
    return getattr(thing, "__name__", type(thing).__name__)


def describe_rule(rule: Rule) -> dict[str, Any]:
    for kind, form in RULES.items():
        if type(rule) is form:
            return {"kind": kind, **asdict(rule)}  # type: ignore[call-overload]
    return {"kind": "function", "name": name_of(rule)}


def restore_rule(description: dict[str, Any]) -> Rule:
    return RULES[description["kind"]](**{key: value for key, value in description.items() if key != "kind"})


def choose_rule(reward: str, has_success: bool, bonus: float = 500, saved: Rule | None = None) -> Rule:
    """The rule that a notebook or study names. `auto` is the data's own, or Equation 1 where a task can succeed."""
    check_choice("reward", reward, ("auto", "bonus", "dense", "sparse"))
    if reward == "auto" and saved is not None:
        return saved
    if reward == "auto":
        reward = "bonus" if has_success else "dense"
    return SuccessBonus(bonus) if reward == "bonus" else RULES[reward]()


def step_reward(rule: Rule, dense: float, success: bool, step: int, observation: Vector, action: Vector) -> float:
    reward = rule(dense, success, step, observation, action)
    try:
        if math.isfinite(reward):
            return float(reward)
    except TypeError:
        pass
    raise DtkitError(f"The reward {name_of(rule)} gave {reward!r} at step {step}. It must return one finite number.")


def relabel_episode(episode: Episode, rule: Rule) -> Episode:
    episode = episode.until_success()
    numbers = range(1, len(episode) + 1)
    steps = episode.dense.tolist(), episode.successes.tolist(), numbers, episode.observations, episode.actions
    return replace(episode, rewards=np.array([step_reward(rule, *step) for step in zip(*steps, strict=True)]))
