"""What a task is called, and which engine steps it."""

from dataclasses import dataclass, field
from typing import Any, Literal

import gymnasium

from dtkit.errors import DtkitError

ARMS = {"lift": "Lift", "can": "PickPlaceCan", "square": "NutAssemblySquare"}
# Version 4 keeps the bodies that D4RL and the poster used. Version 5 changes a foot's friction.
WALKERS = {"hopper": "Hopper-v4", "walker2d": "Walker2d-v4"}


@dataclass(frozen=True)
class Task:
    name: str
    engine: Literal["compiled", "robosuite", "gymnasium", "none"]
    env: str = ""  # robosuite's class or Gymnasium's id
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # arguments that differ from the default
    sparse: bool = False  # the data holds no dense reward, so rollouts must not earn one

    @property
    def is_arm(self) -> bool:
        return self.engine in ("compiled", "robosuite")

    @property
    def is_walker(self) -> bool:
        return self.env.partition("-")[0].lower() in WALKERS

    @property
    def horizon(self) -> int:
        if self.engine == "gymnasium" and self.env in gymnasium.registry:
            return gymnasium.spec(self.env).max_episode_steps or 1000
        return 400 if self.is_arm else 1000

    def __str__(self) -> str:
        return self.name + " with no simulator" * (self.engine == "none") + " with sparse rewards only" * self.sparse


def find_task(task: str | Task) -> Task:
    """Only registered Gymnasium ids count, because Gymnasium imports the module that `module:Env` names."""
    if isinstance(task, Task):
        return task
    for name, env in ARMS.items():
        if str(task).lower() in (name, env.lower()):
            return Task(name, "compiled", env)
    if task == "custom":
        return Task("custom", "none")
    env = WALKERS.get(str(task).lower(), task)
    if env not in gymnasium.registry:
        raise DtkitError(f"Unknown task {task!r}. Choose from: {', '.join(ARMS | WALKERS)}, or a Gymnasium id.")
    return Task(next((name for name in WALKERS if WALKERS[name] == env), env), "gymnasium", env)
