"""Reward rules. Relabelling and rollouts both go through `step_reward`, so they cannot disagree."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from dtkit.episodes import Episode, Vector
from dtkit.errors import DtkitError

# Takes the dense reward, success, the step's number from 1, the observation acted on, and the action.
Rule = Callable[[float, bool, int, Vector, Vector], float]


class RewardSample(NamedTuple):
    dense: float
    success: bool
    step: int
    observation: list[float]
    action: list[float] | int
    reward: float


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


def check_rule(rule: Rule) -> None:
    try:
        if isinstance(rule, type):
            raise TypeError
        inspect.signature(rule).bind("dense", "success", "step", "observation", "action")
    except TypeError:
        raise DtkitError(
            "A rule is Dense(), Sparse(), SuccessBonus(n) or a function of (dense, success, step, observation, "
            f"action), not {rule!r}."
        ) from None


def step_reward(
    rule: Rule, dense: float, successes: int, success: bool, step: int, observation: Vector, action: Vector
) -> float:
    """`successes` counts the successful steps so far, this one included."""
    if isinstance(rule, SuccessBonus):  # it is paid once, even where a task goes on after success
        success = success and successes == 1
    reward = rule(dense, success, step, observation, action)
    try:
        if math.isfinite(reward):
            return float(reward)
    except TypeError:
        pass
    raise DtkitError(f"The reward {name_of(rule)} gave {reward!r} at step {step}. It must return one finite number.")


def return_limits(rule: Rule, dense: tuple[float, float], horizon: int) -> tuple[float, float]:
    """The least and most that an episode can earn, given those of a step's dense reward. A user's rule has none."""
    if isinstance(rule, Sparse):
        return 0, horizon
    if not isinstance(rule, Dense | SuccessBonus | Shortfall):
        return -math.inf, math.inf
    least, most = (limit - isinstance(rule, Shortfall) for limit in dense)
    bonus = rule.bonus if isinstance(rule, SuccessBonus) else 0
    return min(least, least * horizon), max(most * step + max(bonus - step, 0) for step in (1, horizon))


def episode_rewards(episode: Episode, rule: Rule) -> Float[np.ndarray, " step"]:
    steps = zip(
        episode.dense.tolist(),
        episode.successes.cumsum().tolist(),
        episode.successes.tolist(),
        range(1, len(episode) + 1),
        episode.observations,
        episode.actions,
        strict=True,
    )
    return np.array([step_reward(rule, *step) for step in steps])


def sample_rule(rule: Rule, episodes: Sequence[Episode]) -> list[RewardSample]:
    """A few steps with their rewards. Files hold no code, so this is how a user's function is known again."""
    if describe_rule(rule)["kind"] != "function":
        return []
    ranked = sorted(episodes, key=lambda episode: (episode.success, episode.total))
    samples = []
    for place in np.linspace(0, len(ranked) - 1, 4, dtype=int):
        episode = ranked[place]
        for step in np.linspace(0, len(episode) - 1, 4, dtype=int).tolist():
            sample = RewardSample(
                dense=float(episode.dense[step]),
                success=bool(episode.successes[step]),
                step=step + 1,
                observation=episode.observations[step].tolist(),
                action=episode.actions[step].tolist(),
                reward=float(episode.rewards[step]),
            )
            samples.append(sample)
    return samples


def pays_alike(rule: Rule, samples: Sequence[RewardSample]) -> bool:
    for dense, success, step, observation, action, reward in samples:
        taken = np.array(action, np.float32 if isinstance(action, list) else np.int64)[()]
        paid = rule(dense, success, step, np.array(observation, np.float32), taken)
        if not math.isclose(paid, reward, rel_tol=1e-5, abs_tol=1e-7):
            return False
    return True
