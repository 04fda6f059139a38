"""An environment that a user's function makes. Files hold the function's name, and never its code."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import flatdim
from jaxtyping import Int

from dtkit.episodes import Episode
from dtkit.errors import DtkitError
from dtkit.rewards import name_of
from dtkit.tasks.gym import Gym, GymEnv
from dtkit.tasks.task import Layout, Task, View

if TYPE_CHECKING:
    from dtkit.sim.rendering import Frames

Maker = Callable[..., gymnasium.Env]

OPEN_HORIZON = 10_000  # for an environment that names no limit, in case it never ends an episode


def _time_limit(env: gymnasium.Env) -> int | None:
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


@dataclass(frozen=True)
class Function(Gym):
    """What is known of the environment is stored, so that its data trains and its policy acts without `make`."""

    make: Maker | None = field(default=None, compare=False, repr=False)

    has_cameras = True
    registered = None

    @classmethod
    def of(cls, make: Maker) -> Self:
        name = name_of(getattr(make, "func", make))
        task = cls(name, name, make=make)
        with task.original(0) as original:
            env, limit = GymEnv(original, True), _time_limit(original)
        named = tuple((key, flatdim(space)) for key, space in env.parts.items() if env.is_named)
        options = {"max_episode_steps": limit} if limit else {}
        chosen = () if env.cameras and not named else None
        return replace(task, named=named, cameras=tuple(env.cameras), chosen=chosen, options=options)

    def bound(self, given: Task | None) -> Self:
        if given is None:
            return self
        if not (isinstance(given, Function) and given.name == self.name and given.named == self.named):
            raise DtkitError(
                f"This was made with the function {self.name}, whose observation has {dict(self.named) or 'one part'}. "
                f"Pass that as task=, not {given} with {dict(given.named) or 'one part'}."
            )
        return replace(self, make=given.make)

    @property
    def layout(self) -> Layout:  # type: ignore[override]
        return self.named

    @property
    def camera_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.cameras

    def with_own_cameras(self) -> Self:
        return self

    @property
    def horizon(self) -> int:
        return self.options.get("max_episode_steps", 0)

    @property
    def rollout_horizon(self) -> int:
        return self.horizon or OPEN_HORIZON

    @cached_property
    def edition(self) -> str:  # type: ignore[override]
        from dtkit.method.own import fingerprint  # with torch, which the workers that step it need not import

        return fingerprint([self.make])

    def original(self, horizon: int, **options: Any) -> gymnasium.Env:
        if self.make is None:
            raise DtkitError(
                f"The environment came from your function {self.name}, which files hold by name only. "
                f"Pass it again, as task={self.name} to load() or load_policy()."
            )
        takes_mode = "render_mode" in inspect.signature(self.make).parameters
        env = self.make(**options if takes_mode else {})
        if not isinstance(env, gymnasium.Env):
            raise DtkitError(f"task= takes a function that returns a Gymnasium environment. {self.name} gave {env!r}.")
        if options:
            env.unwrapped.render_mode = options["render_mode"]
        return gymnasium.wrappers.TimeLimit(env, horizon) if horizon else env

    def frames(self, episode: Episode, steps: Int[np.ndarray, " frame"], size: int, camera: View = None) -> "Frames":
        return self.replayed(episode, steps, size, camera)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"engine": "function"}
