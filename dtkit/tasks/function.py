"""An environment that a user's function makes. Files hold the function's name, and never its code."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import gymnasium

from dtkit.records.columns import Columns, Layout
from dtkit.records.rewards import name_of
from dtkit.support.errors import DtkitError
from dtkit.tasks.gym import Gym, GymEnv, time_limits
from dtkit.tasks.task import Task, Video

Maker = Callable[..., gymnasium.Env]


@dataclass(frozen=True)
class Function(Gym):
    """What is known of the environment is stored, so that its data trains and its policy acts without `make`."""

    named: Layout = ()
    make: Maker | None = field(default=None, compare=False, repr=False)

    registered = None

    @classmethod
    def of(cls, make: Maker) -> Self:
        name = name_of(getattr(make, "func", make))
        task = cls(name, name, make=make)
        with task.original() as original:
            limits = [limit._max_episode_steps for limit in time_limits(original)]
            named = GymEnv(original).layout
        return replace(task, named=named, options={"max_episode_steps": min(limits)} if limits else {})

    def bound(self, given: Task) -> Self:
        """With the function that its user has passed again."""
        if not (isinstance(given, Function) and given.name == self.name and given.named == self.named):
            raise DtkitError(
                f"This was made with the function {self.name}, whose observation has {dict(self.named) or 'one part'}. "
                f"Pass that as task=, not {given.name} with {dict(given.columns.layout) or 'one part'}."
            )
        return replace(self, make=given.make)

    @property
    def columns(self) -> Columns:
        return Columns.unknown(self.named)

    @property
    def horizon(self) -> int:
        return self.options.get("max_episode_steps", 0)

    @property
    def video(self) -> Video:
        """Only its own `render()` knows how it looks."""
        return super().video._replace(render=None)

    def original(self, render_mode: str | None = None) -> gymnasium.Env:
        if self.make is None:
            raise DtkitError(
                f"The environment came from your function {self.name}, which files hold by name only. "
                f"Pass it again, as task={self.name} to load() or load_policy(). In a notebook or a study, name it "
                f'with its file: task = "my_file:{self.name}" for the function in my_file.py.'
            )
        takes_mode = "render_mode" in inspect.signature(self.make).parameters
        env = self.make(render_mode=render_mode) if render_mode and takes_mode else self.make()
        if not isinstance(env, gymnasium.Env):
            raise DtkitError(f"task= takes a function that returns a Gymnasium environment. {self.name} gave {env!r}.")
        if render_mode:
            env.unwrapped.render_mode = render_mode
        return env
