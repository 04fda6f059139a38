"""From a name, a function or a stored description to its task."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from dtkit.records.pictures import Look
from dtkit.sim import suite
from dtkit.sim.env import Rearranged
from dtkit.support.errors import DtkitError
from dtkit.support.files import digest
from dtkit.tasks.arms import env_args
from dtkit.tasks.arms.arm import Arm
from dtkit.tasks.can import Can
from dtkit.tasks.function import Function, Maker
from dtkit.tasks.gym import Gym
from dtkit.tasks.lift import Lift
from dtkit.tasks.pusht import PushT
from dtkit.tasks.spec import Spec, TaskName
from dtkit.tasks.square import Square
from dtkit.tasks.task import Recorded, Task
from dtkit.tasks.tool_hang import ToolHang
from dtkit.tasks.transport import Transport
from dtkit.tasks.walkers import HalfCheetah, Hopper, Walker2d

_LISTED = (Lift(), Can(), Square(), ToolHang(), Transport(), PushT(), Hopper(), Walker2d(), HalfCheetah())
TASKS: dict[str, Task] = {task.name: task for task in _LISTED}
CUSTOM = Recorded("custom")

TaskLike = str | Maker | Spec


def family(env: str) -> str:
    """An environment's name without its version."""
    return env.partition("-v")[0]


def task_for(env: str, kind: type[Task], **fields: Any) -> Any:
    """The listed task of this environment's family with `fields` changed, or else a plain one of this `kind`."""
    for task in TASKS.values():
        if isinstance(task, kind) and family(task.env) == family(env):
            return replace(task, env=env, **fields)
    return kind(env=env, **fields)


def arm_task(env: str, settings: dict[str, Any]) -> Arm:
    """`settings` are robosuite's, of any generation."""
    options = env_args.options_from(env, settings)
    for task in TASKS.values():
        if isinstance(task, Arm) and (task.env, task.options) == (env, options):
            return task
    robot, rate = options.get("robots", suite.usual_robots(env)), options.get("control_freq", 20)
    controller = Arm(env, env, options).controller["type"]
    robot = robot if isinstance(robot, str) else " and ".join(robot)
    # Never the default task's name, so that it cannot be taken for it.
    name = f"{env} ({robot}, {controller}, {rate} Hz, {digest(options)[:6]})"
    return task_for(env, Arm, name=name, options=options)


def with_own_cameras(task: Gym) -> Spec:
    """With every picture that its environment gives."""
    cameras = tuple(task.sensors)
    chosen = () if cameras and not task.columns.layout else None
    return Spec(task, cameras=cameras, chosen=chosen, look=Look(task.picture))


def find_spec(name: TaskLike) -> Spec:
    """Only registered Gymnasium ids count, because Gymnasium imports the module that `module:Env` names."""
    if isinstance(name, Spec):
        return name
    if isinstance(name, gymnasium.Env):
        raise DtkitError("task= takes a function that makes the environment, since each worker needs its own.")
    if callable(name):
        return with_own_cameras(Function.of(name))
    for task in (*TASKS.values(), CUSTOM):
        if name and str(name).lower() in (task.name, task.env.lower()):
            return Spec(task)
    if isinstance(name, TaskName):
        return with_own_cameras(name.spec.task) if isinstance(name.spec.task, Gym) else Spec(name.spec.task)
    if name in gymnasium.registry:
        return with_own_cameras(task_for(name, Gym, name=name))
    for env in suite.tasks():
        if str(name).lower() == env.lower():
            return Spec(arm_task(env, {}))
    raise DtkitError(
        f"Unknown task {name!r}. Choose from: {', '.join(TASKS)}, another robosuite task, a Gymnasium id, "
        "or a function that makes an environment. In a notebook or a study, name a function with its file, "
        'as in task = "my_file:make".'
    )


def restore_spec(stored: dict[str, Any]) -> Spec:
    """The inverse of `Spec.describe`."""
    env, engine, cameras = stored["env"], stored["engine"], tuple(stored.get("cameras", ()))
    named = tuple(map(tuple, stored.get("named", ())))
    fields = {"name": stored["name"], "options": stored["options"]}
    task: Task | None
    if engine == "none":
        task = None
    elif engine == "function":
        task = Function(env=env, named=named, has_cameras=bool(cameras) or "chosen" in stored, **fields)
    elif engine == "gymnasium":
        kind = Gym(env=env, **fields) if "wrappers" in stored["options"] else task_for(env, Gym, **fields)
        task = replace(kind, has_cameras=bool(cameras))
    else:
        task = task_for(env, type(TASKS[stored["name"]]) if stored["name"] in TASKS else Arm, **fields)
    return Spec.restore(stored, task)


def make_env(
    task: TaskLike, *, keys: Sequence[str] | None = None, engine: str | None = None, horizon: int | None = None
) -> gymnasium.Env[Any, Any]:
    """A Gymnasium environment with the task's dense reward. `info` holds `success` and the simulator's `state`.

    With a camera among the `keys`, an observation is a dict of them. A dataset's or a policy's `task` brings its look.
    """
    spec = find_spec(task)
    spec = spec if keys is None else spec.select(keys)
    spec = replace(spec, look=task.spec.look) if isinstance(task, TaskName) else spec
    env = spec.make_env(engine, horizon)
    if not spec.cameras:
        return env

    def named(observation: np.ndarray, info: dict[str, Any]) -> dict[str, np.ndarray]:
        seen = spec.pictures(info, getattr(env.unwrapped, "scene", ()))
        return dict(zip(spec.cameras, seen, strict=True)) | {key: observation[at] for key, at in spec.slices.items()}

    seeing = Rearranged(env, named, 0)
    spaces: dict[str, Any] = {
        key: gymnasium.spaces.Box(0, 255, (*spec.look.shape, 3), np.uint8) for key in spec.cameras
    }
    spaces |= {key: gymnasium.spaces.Box(-np.inf, np.inf, (size,)) for key, size in spec.layout}
    seeing.observation_space = gymnasium.spaces.Dict(list(spaces.items()))
    return seeing
