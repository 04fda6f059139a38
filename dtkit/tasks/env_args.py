"""Which task, robot and controller a robomimic or robosuite file was recorded with."""

import inspect
import json
import re
from typing import Any

from dtkit.errors import DtkitError
from dtkit.files import digest
from dtkit.sim import suite
from dtkit.tasks import TASKS, task_for
from dtkit.tasks.arms.arm import DEFAULT_CONTROLLER, Arm
from dtkit.tasks.arms.panda import PandaTask
from dtkit.tasks.task import Task

LISTED = {task.env: task for task in TASKS.values() if isinstance(task, Arm)}
PANDA_TASKS = {task.env: task for task in TASKS.values() if isinstance(task, PandaTask)}
# Settings that change neither the motion nor the observations that dtkit reads.
COSMETIC = re.compile(
    r"(has_.*renderer|render.*|camera.*|use_.*_obs|reward_.*|ignore_done|horizon|hard_reset|lite_physics|seed"
    r"|env_configuration|env_name|env_lang)"
)


def _arm_controller(config: dict[str, Any]) -> dict[str, Any]:
    """The arm's settings in robosuite 1.5's words, from a config of any generation."""
    parts = config.get("body_parts")
    if parts is not None and config.get("type") != "BASIC":
        raise DtkitError(f"the controller {config.get('type')} is not supported; dtkit drives BASIC ones")
    arm = dict(config if parts is None else parts.get("arms", parts)["right"])
    if "damping" in arm:
        arm.setdefault("damping_ratio", arm.pop("damping"))
    if not arm.pop("control_delta", True):
        arm["input_type"] = "absolute"
    if parts is None:
        arm["input_ref_frame"] = "world"
    return {"interpolation": None, "gripper": {"type": "GRIP"}} | arm


def _defaults(env: str) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for base in reversed(suite.robosuite().environments.base.REGISTERED_ENVS[env].__mro__):
        defaults |= {name: each.default for name, each in inspect.signature(base.__init__).parameters.items()}
    return json.loads(json.dumps(defaults | {"robots": "Panda"}, default=str))


def single_arm_tasks() -> list[str]:
    """robosuite's own, and any that a user has defined."""
    known = suite.robosuite().environments.base.REGISTERED_ENVS
    return [name for name, kind in known.items() if not any("TwoArm" in base.__name__ for base in kind.__mro__)]


def with_absolute_actions(task: Arm) -> Any:
    arm = task.controller | {"input_type": "absolute", "input_ref_frame": "world"}
    return task_from_settings(
        task.env, task.options | {"controller_configs": {"type": "BASIC", "body_parts": {"right": arm}}}
    )


def task_from_settings(env: str, settings: dict[str, Any]) -> Task:
    if env not in single_arm_tasks():
        raise DtkitError(f"the task {env} is not supported; dtkit restores {', '.join(single_arm_tasks())}")
    options = {name: value for name, value in settings.items() if not COSMETIC.fullmatch(name)}
    for name in ("robots", "gripper_types", "controller_configs"):
        if isinstance(options.get(name), list) and len(options[name]) == 1:
            options[name] = options[name][0]
    robot, controller = options.get("robots", "Panda"), options.pop("controller_configs", None)
    if robot == "Panda" and options.get("gripper_types") == "PandaGripper":
        del options["gripper_types"]
    defaults = _defaults(env)
    options = {name: value for name, value in options.items() if value != defaults.get(name)}
    arm = _arm_controller(controller) if controller else DEFAULT_CONTROLLER
    if any(arm.get(name, value) != value for name, value in DEFAULT_CONTROLLER.items()):
        options["controller_configs"] = {"type": "BASIC", "body_parts": {"right": arm}}
    if not options and env in LISTED:
        return LISTED[env]
    # Never the default task's name, so that it cannot be taken for it.
    name = f"{env} ({robot}, {arm['type']}, {options.get('control_freq', 20)} Hz, {digest(options)[:6]})"
    return task_for(env, Arm, name=name, options=options)


def task_from_model(xml: str, first_state: Any, given: Task | None) -> Task:
    """For a file without `env_args`. Its `model_file` is searched as text, and no path in it is opened."""
    robots, grippers = (set(re.findall(rf"{folder}/(\w+)/", xml)) for folder in ("assets/robots", "grippers/meshes"))
    if robots - {"panda"} or grippers - {"panda_gripper"}:
        raise DtkitError(
            f"it was recorded with {' and '.join(sorted(robots | grippers))}, not the default Panda, and has no "
            "`env_args` to give the controller; add them"
        )
    if given is not None:
        return given
    for task in PANDA_TASKS.values():
        if task.in_use(xml, first_state):
            return task
    names = ", ".join(task.name for task in PANDA_TASKS.values())
    raise DtkitError(f"it does not say which task it holds; pass task= as one of {names}")
