"""All that the method knows of a task: its sizes, whether it has a goal, and where the declared columns lie."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Shaped

from dtkit.method.geometry import Body, Hand
from dtkit.method.pauses import Rest, rest_of
from dtkit.records.columns import ACTION, Columns
from dtkit.records.episodes import Episode
from dtkit.records.mirror import can_reflect
from dtkit.records.pictures import Look, Shape
from dtkit.support.errors import DtkitError

MAX_CHOICES = 10_000
PATIENCE = 1.5  # times a typical success's length


@dataclass(frozen=True)
class Problem:
    observations: int
    actions: int  # the size of an action, or the number of choices
    discrete: bool
    horizon: int
    has_success: bool
    ends_at_goal: bool  # as against going on for as long as it can, like a runner
    cameras: int = 0
    first_choice: int = 0
    rest: Rest = ()  # the action in a pause, if the episodes often pause
    overdue: int = 0  # the step from which a rollout that has yet to reach its goal may be stuck. 0 is never.
    tasks: tuple[str, ...] = ()  # what the episodes were told to do, if they were told several things
    picture: Shape = Look().shape

    # From the declared columns
    quaternions: tuple[int, ...] = ()  # where each starts in an observation
    planar: tuple[int, int] | None = None  # where the point that actions steer starts, and an object's planar pose
    tracked: tuple[int | None, ...] = ()  # for each column of an action, the position that it is a target for
    hand: Hand | None = None  # that actions move and turn
    frame: Body | None = None  # an object from which the task looks the same wherever it lies
    action_kinds: tuple[str, ...] = ()  # `rate`, `target` or `switch` for each column, if all are declared
    mirror: tuple[float, ...] = ()  # if every column's reflection is known

    def following(self, first: "Problem") -> Self:
        """For fine-tuning: the weights know the first run's clock and inputs."""
        if not set(self.tasks) <= set(first.tasks):
            raise DtkitError(f"The first run was not told of the tasks {self.tasks}. Train on them all afresh.")
        kept = ("horizon", "first_choice", "rest", "tasks", "quaternions", "planar", "tracked", "hand", "frame")
        return replace(self, picture=first.picture, **{name: getattr(first, name) for name in kept})

    def vectors(self, actions: Shaped[np.ndarray, "step ..."]) -> Float[np.ndarray, "step action"]:
        """Choices become one-hot."""
        return np.eye(self.actions, dtype=np.float32)[actions - self.first_choice] if self.discrete else actions


def sooner_is_better(episodes: Sequence[Episode]) -> bool:
    """Whether returns fall as episodes take longer."""
    lengths = np.array([len(episode) for episode in episodes])
    returns = np.array([episode.total for episode in episodes])
    return bool(np.ptp(lengths) > 0 and np.ptp(returns) > 0 and np.corrcoef(lengths, returns)[0, 1] < -0.3)


def _overdue(successes: Sequence[Episode]) -> int:
    """Never before the slowest that the slider asks for."""
    median, slow = np.percentile([len(episode) for episode in successes], [50, 90])
    return int(max(PATIENCE * median, slow))


def _hand(columns: Columns, starts: Mapping[str, int]) -> Hand | None:
    changes = [part for part in columns.of_key(ACTION) if part.scale]
    if not changes or not all(part.of in starts for part in changes):
        return None
    move, turn = changes
    return Hand(Body(starts[move.of], starts[turn.of]), move.scale, turn.scale)


def locate(columns: Columns, slices: Mapping[str, slice]) -> dict[str, Any]:
    """The fields of a `Problem` that follow from what is declared of these keys."""
    placed = list(columns.placed(slices))
    starts = {part.name: start for part, start in placed if part.kind != "number"}
    poses = [start for part, start in placed if part.kind == "planar pose"]
    actions = [(part, index) for part in columns.of_key(ACTION) for index in range(part.size)]
    tracked = [
        starts[part.of] + index if part.kind == "target" and part.of in starts else None for part, index in actions
    ]
    kinds = ["rate" if part.scale else part.kind for part, _ in actions]
    has_frame = columns.frame and all(name in starts for name in columns.frame)
    is_planar = len(poses) == 1 and len(tracked) == 2 and None not in tracked and tracked[0] + 1 == tracked[1]  # type: ignore[operator]
    return {
        "quaternions": tuple(start for part, start in placed if part.kind.endswith("quaternion")),
        "planar": (tracked[0], poses[0]) if is_planar else None,
        "tracked": tuple(tracked) if any(column is not None for column in tracked) else (),
        "hand": _hand(columns, starts),
        "frame": Body(*(starts[name] for name in columns.frame)) if has_frame else None,
        "action_kinds": () if "number" in kinds else tuple(kinds),
        "mirror": columns.mirror if can_reflect(columns, slices) else (),
    }


def pose_problem(
    episodes: Sequence[Episode],
    located: dict[str, Any],
    horizon: int,
    has_success: bool,
    is_cut: bool,
    cameras: int,
) -> Problem:
    """`is_cut` says that the task ends at success, or that its reward is progress toward a goal."""
    observations, first_choice = episodes[0].observations.shape[1], 0
    if discrete := episodes[0].actions.ndim == 1:
        choices = np.concatenate([episode.actions for episode in episodes])
        first_choice = min(0, int(choices.min()))
        actions = 1 + int(choices.max()) - first_choice
        located = {"quaternions": located["quaternions"]}
    else:
        actions = episodes[0].actions.shape[1]
    if actions > MAX_CHOICES:
        raise DtkitError(f"The actions have {actions} choices or parts; the limit is {MAX_CHOICES}.")
    if cameras:
        located = located | {"mirror": ()}
    if has_success:
        ends_at_goal = is_cut or not any(episode.successes[:-1].any() for episode in episodes)
    else:
        ends_at_goal = is_cut or sooner_is_better(episodes)
    tasks = tuple(sorted({episode.task for episode in episodes}))
    tasks = tasks if len(tasks) > 1 else ()
    won = [episode for episode in episodes if episode.success] or episodes
    overdue = _overdue(won) if ends_at_goal else 0
    rest = rest_of(won, bool(cameras)) if ends_at_goal and not discrete else ()
    sizes = observations, actions, discrete, horizon
    return Problem(*sizes, has_success, ends_at_goal, cameras, first_choice, rest, overdue, tasks, **located)
