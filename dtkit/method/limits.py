"""What keeps a policy near its data on a real robot, where no simulator would absorb a mistake."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from dtkit.method.problem import Problem
from dtkit.records.episodes import Episode, Vector
from dtkit.support.errors import DtkitError

OWN_SPANS = 2  # how far a reading may lie outside its column's range
WIDEST_SPANS = 0.5  # or, if that is more, outside it by this share of the widest range or largest value in its key
SIMULATED = 10  # times as far, where trying a policy outside its data does no harm
JOIN = 0.5  # of a column's 99th-percentile step. Several columns may be at their limit at once.

Plans = Float[np.ndarray, "episode chunk action"]


@dataclass(frozen=True)
class Limits:
    """In the data's units."""

    low: list[float]  # of each column of an observation
    high: list[float]
    margins: list[float]
    joins: list[float]  # the most that each column of an action may change where a new chunk begins. 0 is any amount.

    @classmethod
    def of(cls, episodes: Sequence[Episode], keys: Sequence[slice], is_smooth: Bool[np.ndarray, " action"]) -> Self:
        seen = [each.observations[~each.marked("bad")] for each in episodes if not each.marked("bad").all()]
        low = np.min([rows.min(0) for rows in seen], 0).astype(float)
        high = np.max([rows.max(0) for rows in seen], 0).astype(float)
        margins = OWN_SPANS * (high - low)
        for key in keys:
            widest = np.abs([low[key], high[key], (high - low)[key]]).max() or 1
            margins[key] = np.maximum(margins[key], WIDEST_SPANS * widest)
        joins = np.zeros(len(is_smooth))
        if is_smooth.any() and max(map(len, episodes)) > 1:
            steps = np.concatenate([np.abs(np.diff(episode.actions, axis=0)) for episode in episodes])
            joins = JOIN * np.percentile(steps, 99, axis=0).clip(min=1e-9) * is_smooth
        return cls(low.tolist(), high.tolist(), margins.tolist(), joins.tolist())

    def covering(self, other: "Limits") -> Self:
        """For a policy that learned from both."""
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return type(self)(low.tolist(), high.tolist(), np.maximum(self.margins, other.margins).tolist(), self.joins)

    def check(self, observation: Vector, names: Callable[[], Sequence[str]], is_simulated: bool) -> None:
        margins = np.multiply(self.margins, SIMULATED if is_simulated else 1)
        excess = np.maximum(self.low - observation, observation - self.high) - margins
        if (count := int((excess > 0).sum())) > 0:
            worst = int(excess.argmax())
            others = f", and {count - 1} more readings are far outside theirs" * (count > 1)
            raise DtkitError(
                f"{names()[worst]} reads {observation[worst]:.4g}, where the data has {self.low[worst]:.4g} to "
                f"{self.high[worst]:.4g}{others}. No action was given. Check the robot's calibration, and that its "
                "units are those of the recordings."
            )

    def joined(self, plans: Plans, previous: Float[np.ndarray, "episode action"], steps: int) -> Plans:
        """Each plan begins near the previous action, and makes up the rest of the way over `steps`."""
        limits, jumps = np.array(self.joins), plans[:, 0] - previous
        excess = (jumps - jumps.clip(-limits, limits)) * (limits > 0)
        fading = (1 - np.arange(plans.shape[1]) / steps).clip(min=0)
        return plans - fading[:, None] * excess[:, None]


def smooth_columns(problem: Problem, are_commands: bool) -> Bool[np.ndarray, " action"]:
    """Declared targets and, where the reader knows that actions command joints, the columns of no other kind."""
    columns = range(problem.actions)
    is_target = np.array([bool(problem.tracked) and problem.tracked[column] is not None for column in columns])
    rests = np.array([bool(problem.rest) and problem.rest[column] is not None for column in columns])
    is_undeclared = not (problem.action_kinds or problem.hand or problem.discrete)
    return is_target | (are_commands & is_undeclared & ~rests)
