"""A task as one dataset and its policies see it: through which keys, with what meaning, and paid in what."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import gymnasium
import numpy as np

from dtkit.records.columns import FLAT, Columns, Layout
from dtkit.records.episodes import Rows, Scene, Vector
from dtkit.records.pictures import SHIFTS, STYLES, Look, Pictures
from dtkit.records.rewards import Dense, Rule
from dtkit.sim.env import Info, Rearranged
from dtkit.support.errors import DtkitError, check_choice, check_count
from dtkit.tasks.function import Function
from dtkit.tasks.gym import GymEnv
from dtkit.tasks.task import Engine, Recorded, Task

OPEN_HORIZON = 10_000  # for an environment that names no limit, in case it never ends an episode


@dataclass(frozen=True)
class Spec:
    task: Task
    sparse: bool = False  # the data holds success alone, so that is all that rollouts are paid
    chosen: Layout | None = None  # the keys that a policy sees, if they are not the usual ones
    cameras: tuple[str, ...] = ()  # those that it sees too
    declared: Columns = field(default_factory=Columns)  # by a reader or a user, beyond what the task declares
    look: Look = field(default_factory=Look)  # of the cameras' pictures

    def __str__(self) -> str:
        return self.task.name if self.task.engines else f"{self.task.name} with no simulator"

    @cached_property
    def columns(self) -> Columns:
        return self.task.columns | self.declared

    @cached_property
    def layout(self) -> Layout:
        return self.task.columns.layout if self.chosen is None else self.chosen

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Where each key lies in a flat observation."""
        slices, start = {}, 0
        for key, size in self.layout:
            slices[key] = slice(start, start + size)
            start += size
        return slices if slices or self.chosen is not None else {FLAT: slice(None)}

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return *self.cameras, *self.slices

    def names(self, size: int) -> list[str]:
        """Of the columns of a flat observation of that size. A name that two keys share is given with the later key."""
        names: dict[str, None] = {}
        for key, at in self.slices.items():
            own = self.columns.names(key, len(range(size)[at]))
            names |= dict.fromkeys([f"{key}: {name}" if name in names else name for name in own])
        return list(names)

    def select(self, keys: Sequence[str], *, has_states: bool = True) -> Self:
        """With those of its keys, and of the sensors that follow from states."""
        if sorted(keys, key=lambda key: key not in self.cameras) == list(self.keys):
            return self
        sizes = dict(self.layout) | dict.fromkeys(self.cameras, 0)
        if has_states and not set(keys) <= set(sizes):
            sizes |= {key: sensor.size for key, sensor in self.task.sensors.items() if sensor.read}
        for key in keys:
            check_choice(f"key for {self.task.name}", key, sizes or self.keys)
        chosen = tuple((key, sizes[key]) for key in keys if sizes[key])
        return replace(self, chosen=chosen, cameras=tuple(key for key in keys if not sizes[key]))

    @property
    def has_looks(self) -> bool:
        return bool(self.cameras) and self.task.has_looks

    def in_look(self, style: str | None = None, shifts: Sequence[str] = ()) -> Self:
        """With its cameras rendered in that style, and under those shifts."""
        if style is None and not shifts:
            return self
        if not self.has_looks:
            raise DtkitError(f"Looks and shifts are for cameras that dtkit renders in robosuite, and {self} has none.")
        check_choice("look", style or self.look.style, STYLES)
        for shift in shifts:
            check_choice("shift", shift, SHIFTS)
        return replace(self, look=self.look._replace(style=style or self.look.style, shifts=tuple(shifts)))

    def sense(self, key: str, states: Rows | None, scene: Scene = (), seed: int = 0) -> np.ndarray:
        """Training and rollouts both read their sensors here. `seed` is that of any shifts."""
        read = self.task.sensors[key].read
        assert read and states is not None
        return read(states, scene, self.look._replace(seed=seed))

    def arranged(self, source: "Spec", observations: Rows, states: Rows | None) -> Rows:
        """Its keys, from `source`'s observations and the states that they were made in."""
        parts = [
            observations[:, source.slices[key]] if key in source.slices else self.sense(key, states)
            for key in self.slices
        ]
        return np.hstack([observations[:, :0], *parts], dtype=np.float32)

    def pictures(self, info: Info, scene: Scene, seed: int = 0) -> Pictures:
        """What the cameras see in a running episode, from its environment's last `info`."""
        if "pictures" in info:
            return np.array([info["pictures"][camera] for camera in self.cameras])
        return np.array([self.sense(camera, info["state"][None], scene, seed)[0] for camera in self.cameras])

    def check_keys(self, parts: Mapping[str, Any], where: str) -> None:
        if missing := [key for key in self.keys if key not in parts]:
            raise DtkitError(
                f"{where}: the observation has {', '.join(map(str, parts))}, but lacks {', '.join(missing)}. "
                f"Those of {self} are {', '.join(self.keys)}."
            )

    @property
    def default_rule(self) -> Rule:
        """The rule for data that was never relabelled."""
        return Dense() if self.sparse else self.task.scoring.rule

    # The simulator

    @property
    def horizon(self) -> int:
        """Of a rollout."""
        return self.task.horizon or (OPEN_HORIZON if self.task.engines else 0)

    def engine(self, name: str | None = None) -> Engine:
        engines = {engine.name: engine for engine in self.task.engines}
        if not engines:
            raise DtkitError(
                f"The data of {self.task.name!r} has no simulator, or observations whose layout is unknown, so it "
                "cannot be rolled out. Drive the policy in your own loop, with reset(target) and act(observation)."
            )
        name = next(iter(engines)) if name is None else name
        check_choice(f"engine for {self}", name, engines)
        return engines[name]

    def make_env(self, engine: str | None = None, horizon: int | None = None) -> Any:
        chosen = self.engine(engine)
        horizon = self.horizon if horizon is None else horizon
        check_count("horizon", horizon)
        return self.selecting(self.task.build(chosen, horizon))

    def selecting(self, env: gymnasium.Env) -> gymnasium.Env:
        """The task's environment, with the chosen keys, and with any pictures of its own in the look's shape."""
        if isinstance(env, GymEnv):
            env.picture = self.look.shape
        if self.chosen is None:
            return env
        usual = Spec(self.task)

        def arrange(observation: Vector, info: Info) -> Vector:
            return self.arranged(usual, observation[None], info["state"][None] if "state" in info else None)[0]

        return Rearranged(env, arrange, sum(size for _, size in self.chosen))

    # Storage

    def bound(self, given: "Spec | None") -> Self:
        """A stored one, with what its user has passed again as task=."""
        if given is None:
            return self
        if isinstance(self.task, Function):
            return replace(self, task=self.task.bound(given.task))
        if given.task.env != self.task.env:
            raise DtkitError(f"it holds {self}, not {given}. Leave task= out.")
        return self

    @classmethod
    def restore(cls, stored: dict[str, Any], task: Task | None = None) -> Self:
        """The inverse of `describe`, given its task. One with no simulator needs none."""
        named = tuple(map(tuple, stored.get("named", ())))
        task = task or Recorded(stored["name"], stored["env"], stored["options"], named)
        chosen = tuple(map(tuple, stored["chosen"])) if "chosen" in stored else None
        declared = Columns.restore(stored["columns"]) if "columns" in stored else Columns()
        look = Look(tuple(stored["look"][0]), stored["look"][1]) if "look" in stored else Look()
        return cls(task, stored["sparse"], chosen, tuple(stored.get("cameras", ())), declared, look)

    def describe(self) -> dict[str, Any]:
        """What runs and datasets store, and `restore_spec` reads. Fingerprints hash it, so empty fields stay out."""
        task = self.task
        engine = "function" if isinstance(task, Function) else task.engines[0].name if task.engines else "none"
        stored = {"name": task.name, "engine": engine, "env": task.env, "options": task.options, "sparse": self.sparse}
        if named := getattr(task, "named", ()):
            stored["named"] = named
        if self.cameras:
            stored["cameras"] = self.cameras
        if self.cameras and self.look[:2] != Look()[:2]:
            stored["look"] = self.look[:2]  # shifts last for one evaluation
        if self.chosen is not None:
            stored["chosen"] = self.chosen
        if self.declared != Columns():
            stored["columns"] = asdict(self.declared)
        return stored


class TaskName(str):
    """A name that `task=` knows again, even where options or a function make it more than a name."""

    spec: Spec

    @classmethod
    def of(cls, spec: Spec) -> Self:
        name = cls(spec.task.name)
        name.spec = spec
        return name
