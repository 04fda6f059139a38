"""The tasks, one file each, and how a name finds one."""

from dataclasses import replace
from typing import Any

import gymnasium

from dtkit.errors import DtkitError
from dtkit.tasks.arms.arm import Arm
from dtkit.tasks.can import Can
from dtkit.tasks.gym import Gym
from dtkit.tasks.lift import Lift
from dtkit.tasks.pusht import PushT
from dtkit.tasks.square import Square
from dtkit.tasks.task import Task
from dtkit.tasks.walkers import Hopper, Walker2d

TASKS: dict[str, Task] = {task.name: task for task in (Lift(), Can(), Square(), PushT(), Hopper(), Walker2d())}
CUSTOM = Task("custom")


def family(env: str) -> str:
    """An environment's name without its version."""
    return env.partition("-v")[0]


def task_for(env: str, kind: type[Task], **fields: Any) -> Task:
    """The listed task of this environment's family with `fields` changed, or else a plain one of this `kind`."""
    for task in TASKS.values():
        if isinstance(task, kind) and family(task.env) == family(env):
            return replace(task, env=env, **fields)
    return kind(env=env, **fields)


def find_task(name: str | Task) -> Task:
    """Only registered Gymnasium ids count, because Gymnasium imports the module that `module:Env` names."""
    if isinstance(name, Task):
        return name
    for task in (*TASKS.values(), CUSTOM):
        if name and str(name).lower() in (task.name, task.env.lower()):
            return task
    if name not in gymnasium.registry:
        raise DtkitError(f"Unknown task {name!r}. Choose from: {', '.join(TASKS)}, or a Gymnasium id.")
    return task_for(name, Gym, name=name)


def restore_task(stored: dict[str, Any]) -> Task:
    """The inverse of `Task.describe`."""
    fields = {key: stored[key] for key in ("name", "options", "sparse")}
    if stored["engine"] == "none":
        named = tuple((key, size) for key, size in stored.get("named", ()))
        return Task(env=stored["env"], named=named, **fields)
    if stored["name"] in TASKS:
        return replace(TASKS[stored["name"]], **fields)
    return task_for(stored["env"], Gym if stored["engine"] == "gymnasium" else Arm, **fields)


def make_env(task: str | Task, *, engine: str | None = None, horizon: int | None = None) -> gymnasium.Env[Any, Any]:
    """A Gymnasium environment with the task's dense reward. `info` holds `success` and the simulator's `state`."""
    return find_task(task).make_env(engine, horizon)
