"""Reward rules. Relabelling and rollouts both go through `Paying`, so they cannot disagree."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from dtkit.records.episodes import Episode, Vector
from dtkit.support.errors import DtkitError

# Takes the dense reward, success, the step's number from 1, the observation acted on, and the action.
# If it has a parameter `previous_action`, it gets that too: zeros at the first step.
Rule = Callable[..., float]


class RewardSample(NamedTuple):
    dense: float
    success: bool
    step: int
    observation: list[float]
    action: list[float] | int
    reward: float
    previous_action: list[float] | int = 0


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
    """The paper's Equation 1: the dense reward, plus `bonus - step` at the first success."""

    bonus: float = 500

    def __post_init__(self) -> None:
        if not isinstance(self.bonus, Real) or not 0 <= self.bonus < math.inf:
            raise DtkitError(f"The bonus must be a number from 0 up, not {self.bonus!r}.")
        object.__setattr__(self, "bonus", float(self.bonus))

    def __call__(self, dense: float, success: bool, step: int, observation: Vector, action: Vector) -> float:
        return dense + success * max(self.bonus - step, 0)


@dataclass(frozen=True)
class Shortfall:
    """The dense reward less 1, its most. Every step away from the goal then costs, so sooner and closer rank higher."""

    def __call__(self, dense: float, success: bool, step: int, observation: Vector, action: Vector) -> float:
        return dense - 1


@dataclass(frozen=True)
class Progress(Shortfall):
    """For data with no rewards. `relabel` learns how far along the task each step is, and pays that less 1."""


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


RULES: dict[str, Any] = {
    "dense": Dense,
    "sparse": Sparse,
    "bonus": SuccessBonus,
    "shortfall": Shortfall,
    "progress": Progress,
    "function": Named,
}


def name_of(thing: object) -> str:
    return getattr(thing, "__name__", type(thing).__name__)


def describe_rule(rule: Rule) -> dict[str, Any]:
    for kind, form in RULES.items():
        if type(rule) is form:
            return {"kind": kind, **asdict(rule)}  # type: ignore[call-overload]
    return {"kind": "function", "name": name_of(rule)}


def restore_rule(description: dict[str, Any]) -> Rule:
    return RULES[description["kind"]](**{key: value for key, value in description.items() if key != "kind"})


class Paying:
    """A rule, as relabelling and rollouts both apply it."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        try:
            if isinstance(rule, type):
                raise TypeError
            signature = inspect.signature(rule)
            self.sees_previous = "previous_action" in signature.parameters
            previous = {"previous_action": 0} if self.sees_previous else {}
            signature.bind("dense", "success", "step", "observation", "action", **previous)
        except TypeError:
            raise DtkitError(
                "A rule is Dense(), Sparse(), SuccessBonus(n) or a function of (dense, success, step, observation, "
                f"action), which may also take previous_action, not {rule!r}."
            ) from None

    def __call__(
        self, dense: float, success: bool, step: int, observation: Vector, action: Vector, previous: Vector, count: int
    ) -> float:
        """`count` is of the successful steps so far, this one included."""
        if isinstance(self.rule, SuccessBonus):  # it is paid once, even where a task goes on after success
            success = success and count == 1
        rule = partial(self.rule, previous_action=previous) if self.sees_previous else self.rule
        reward = rule(dense, success, step, observation, action)
        try:
            if math.isfinite(reward):
                return float(reward)
        except TypeError:
            pass
        raise DtkitError(f"The reward {name_of(self.rule)} gave {reward!r} at step {step}, not one finite number.")

    def rewards(self, episode: Episode) -> Float[np.ndarray, " step"]:
        return np.array([self(*step) for step in _steps(episode)])

    def check_keeps_no_state(self, episode: Episode) -> None:
        """Rollouts pay many episodes in turn, so a step must earn the same in any order."""
        backwards = [self(*step) for step in reversed(_steps(episode))]
        if not np.allclose(backwards[::-1], episode.rewards, atol=0):
            raise DtkitError(
                f"The reward {name_of(self.rule)} pays a step differently each time, so it keeps state or draws random "
                "numbers. Compute it from its arguments alone. Add the parameter previous_action if it needs that."
            )


def _steps(episode: Episode) -> list[tuple[Any, ...]]:
    """The arguments of `Paying`, for each."""
    previous = [np.zeros_like(episode.actions)[0], *episode.actions[:-1]]
    outcomes = episode.dense.tolist(), episode.successes.tolist(), range(1, len(episode) + 1)
    counts = episode.successes.cumsum().tolist()
    return list(zip(*outcomes, episode.observations, episode.actions, previous, counts, strict=True))


def return_limits(rule: Rule, dense: tuple[float, float], horizon: int) -> tuple[float, float]:
    """The least and most that an episode can earn, given those of a step's dense reward. A user's rule has none."""
    if isinstance(rule, Sparse):
        return 0, horizon
    if not isinstance(rule, Dense | SuccessBonus | Shortfall):
        return -math.inf, math.inf
    least, most = (limit - isinstance(rule, Shortfall) for limit in dense)
    bonus = rule.bonus if isinstance(rule, SuccessBonus) else 0
    return min(least, least * horizon), max(most * step + max(bonus - step, 0) for step in (1, horizon))


def sample_rule(rule: Rule, episodes: Sequence[Episode]) -> list[RewardSample]:
    """A few steps with their rewards. Files hold no code, so this is how a user's function is known again."""
    if describe_rule(rule)["kind"] != "function":
        return []
    ranked = sorted(episodes, key=lambda episode: (episode.success, episode.total))
    samples = []
    for place in np.linspace(0, len(ranked) - 1, 4, dtype=int):
        steps, rewards = _steps(ranked[place]), ranked[place].rewards.tolist()
        for index in np.linspace(0, len(steps) - 1, 4, dtype=int):
            *outcome, observation, action, previous, _ = steps[index]
            sample = (*outcome, observation.tolist(), action.tolist(), rewards[index], previous.tolist())
            samples.append(RewardSample._make(sample))
    return samples


def pays_alike(rule: Rule, samples: Sequence[RewardSample]) -> bool:
    pay = Paying(rule)
    for dense, success, step, observation, action, reward, previous in samples:
        kind = np.float32 if isinstance(action, list) else np.int64
        arrays = np.array(observation, np.float32), np.array(action, kind)[()], np.array(previous, kind)[()]
        if not math.isclose(pay(dense, success, step, *arrays, 1), reward, rel_tol=1e-5, abs_tol=1e-7):
            return False
    return True
