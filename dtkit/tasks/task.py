"""A task's rules. No code outside this package asks which task it has."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import gymnasium

from dtkit.records.columns import Columns, Layout
from dtkit.records.episodes import Episode, Rows, Scene
from dtkit.records.pictures import Frames, Look
from dtkit.records.rewards import Dense, Rule

if TYPE_CHECKING:
    from torch import Tensor

View = str | Mapping[str, float] | None  # a camera of the scene by name, or changes to the task's own


class Engine(NamedTuple):
    """What steps a task, and how that spreads over cores."""

    name: str
    threads: bool = False  # its step frees the GIL
    processes: bool = False  # a new process can build it, which is not so for one that cannot be pickled
    batch: int = 128  # environments at once. It is fixed, so that a policy's rounding is too.


class Scoring(NamedTuple):
    rule: Rule = Dense()  # the default, under which returns rank episodes sensibly
    ends_at_success: bool = False  # a recording that goes on is cut there, as a rollout would be
    has_score: bool = False  # the literature scores it by each episode's best dense reward
    reward_limits: tuple[float, float] = (-math.inf, math.inf)  # of a step's dense reward


class Sensor(NamedTuple):
    """A key that the usual observation lacks."""

    size: int  # 0 for a camera
    read: Callable[[Rows, Scene, Look], Rows | Frames] | None  # from states. None is a camera of the environment's.


class Video(NamedTuple):
    step_seconds: float
    render: Callable[[Rows, Scene, int, View], Frames] | None = None  # states, at a size in pixels
    clip_frames: int = 170  # enough to follow the motion, and few enough to render in a second or so
    states_of: Callable[[Episode], Rows | None] = attrgetter("states")


@dataclass(frozen=True)
class Task:
    """A subclass overrides what it knows, with a property or a plain value."""

    name: str
    env: str = ""  # the simulator's own name for it
    options: dict = field(default_factory=dict, hash=False)  # settings that differ from the default

    activity: ClassVar[str] = "do its task"  # in words for a reader outside the field
    has_looks: ClassVar[bool] = False  # its cameras can be rendered in each style, and under shifts
    # For a simulator that reports part of an observation late: the observations as this task would give them.
    up_to_date: ClassVar[Callable[..., "Tensor"] | None] = None

    @property
    def columns(self) -> Columns:
        """Every key of its usual observation, unless that is one array, and what is known of their meaning."""
        return Columns()

    @property
    def sensors(self) -> Mapping[str, Sensor]:
        return {}

    @property
    def horizon(self) -> int:
        """0 where none is known."""
        return 0

    @property
    def scoring(self) -> Scoring:
        return Scoring()

    @property
    def video(self) -> Video:
        return Video(1 / self.options.get("control_freq", 20))

    @property
    def engines(self) -> tuple[Engine, ...]:
        """The first is the default."""
        return ()

    def build(self, engine: Engine, horizon: int) -> gymnasium.Env:
        """An environment that pays the dense reward. Its `info` holds `success` and `state`, where it has them."""
        raise NotImplementedError

    def limit(self, actions: Rows) -> Rows:
        """The actions as the robot takes them."""
        return actions

    def conform(self, episode: Episode, where: str) -> Episode:
        """An episode without states, as this task would have recorded it. What cannot be the task's is refused."""
        return episode

    def could_pay(self, episode: Episode) -> bool:
        """Whether the episode's rewards can be the dense reward, as far as its observations tell."""
        return True

    def stages(self, episode: Episode) -> dict[str, bool]:
        """The ways to fail, earliest first, and whether an episode that did not succeed got past each."""
        return {"Ended early": not episode.terminated, "Out of time": False}


@dataclass(frozen=True)
class Recorded(Task):
    """A task with no simulator. All that is known of it came with its data."""

    named: Layout = ()

    @property
    def columns(self) -> Columns:
        return Columns.unknown(self.named)

    @property
    def scoring(self) -> Scoring:
        return Scoring(ends_at_success=bool(self.options.get("ends_at_success")))
