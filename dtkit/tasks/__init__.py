"""The tasks, one file each, and how a name finds one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from dtkit.errors import DtkitError
from dtkit.pictures import SHAPE
from dtkit.sim.env import Rearranged
from dtkit.tasks.arms.arm import Arm
from dtkit.tasks.can import Can
from dtkit.tasks.function import Function, Maker
from dtkit.tasks.gym import Gym
from dtkit.tasks.lift import Lift
from dtkit.tasks.pusht import PushT
from dtkit.tasks.square import Square
from dtkit.tasks.task import Task
from dtkit.tasks.tool_hang import ToolHang
from dtkit.tasks.walkers import HalfCheetah, Hopper, Walker2d

_LISTED = (Lift(), Can(), Square(), ToolHang(), PushT(), Hopper(), Walker2d(), HalfCheetah())
TASKS: dict[str, Task] = {task.name: task for task in _LISTED}
CUSTOM = Task("custom")

TaskLike = str | Maker | Task


def family(env: str) -> str:
    """An environment's name without its version."""
    return env.partition("-v")[0]


def task_for(env: str, kind: type[Task], **fields: Any) -> Task:
    """The listed task of this environment's family with `fields` changed, or else a plain one of this `kind`."""
    for task in TASKS.values():
        if isinstance(task, kind) and family(task.env) == family(env):
            return replace(task, env=env, **fields)
    return kind(env=env, **fields)


def find_task(name: TaskLike) -> Task:
    """Only registered Gymnasium ids count, because Gymnasium imports the module that `module:Env` names."""
    if isinstance(name, Task):
        return name
    if isinstance(name, gymnasium.Env):
        raise DtkitError("task= takes a function that makes the environment, since each worker needs its own.")
    if callable(name):
        return Function.of(name)
    for task in (*TASKS.values(), CUSTOM):
        if name and str(name).lower() in (task.name, task.env.lower()):
            return task
    if name in gymnasium.registry:
        return task_for(name, Gym, name=name)
    from dtkit.tasks.env_args import single_arm_tasks, task_from_settings

    for env in single_arm_tasks():
        if str(name).lower() == env.lower():
            return task_from_settings(env, {})
    raise DtkitError(
        f"Unknown task {name!r}. Choose from: {', '.join(TASKS)}, another single-arm robosuite task, a Gymnasium id, "
        "or a function that makes an environment."
    )


def restore_task(stored: dict[str, Any]) -> Task:
    """The inverse of `Task.describe`."""
    fields = {key: stored[key] for key in ("name", "options", "sparse")}
    fields |= {name: tuple(map(tuple, stored[name])) for name in ("named", "chosen") if name in stored}
    fields["cameras"] = tuple(stored.get("cameras", ()))
    if stored["engine"] in ("none", "function"):
        return (Task if stored["engine"] == "none" else Function)(env=stored["env"], **fields)
    if stored["name"] in TASKS:
        return replace(TASKS[stored["name"]], **fields)
    return task_for(stored["env"], Gym if stored["engine"] == "gymnasium" else Arm, **fields)


def make_env(
    task: TaskLike, *, keys: Sequence[str] | None = None, engine: str | None = None, horizon: int | None = None
) -> gymnasium.Env[Any, Any]:
    """A Gymnasium environment with the task's dense reward. `info` holds `success` and the simulator's `state`.

    With a camera among the `keys`, an observation is a dict of them.
    """
    spec = find_task(task)
    spec = spec if keys is None else spec.with_own_cameras().select(keys)
    env = spec.make_env(engine, horizon)
    if not spec.cameras:
        return env

    def named(observation: np.ndarray, info: dict[str, Any]) -> dict[str, np.ndarray]:
        (seen,) = spec.look([info], [getattr(env.unwrapped, "scene", ())])
        return dict(zip(spec.cameras, seen, strict=True)) | {key: observation[at] for key, at in spec.columns.items()}

    seeing = Rearranged(env, named, 0)
    spaces: dict[str, Any] = {key: gymnasium.spaces.Box(0, 255, SHAPE, np.uint8) for key in spec.cameras}
    spaces |= {key: gymnasium.spaces.Box(-np.inf, np.inf, (at.stop - at.start,)) for key, at in spec.columns.items()}
    seeing.observation_space = gymnasium.spaces.Dict(list(spaces.items()))
    return seeing
