"""Which task, robot and controller a robomimic or robosuite file was recorded with."""

import inspect
import json
import re
from typing import Any

from dtkit.errors import DtkitError
from dtkit.files import digest
from dtkit.sim import suite
from dtkit.sim.tasks import ARMS, Task, find_task

# Their scenes follow from a state row, so stock robosuite can restore them. Door's, for one, does not.
RESTORABLE = (
    *ARMS.values(),
    *("Stack", "ToolHang", "NutAssembly", "NutAssemblyRound"),
    *("PickPlace", "PickPlaceMilk", "PickPlaceBread", "PickPlaceCereal"),
)
# Settings that change neither the motion nor the observations that dtkit reads.
COSMETIC = re.compile(
    r"(has_.*renderer|render.*|camera.*|use_.*_obs|reward_.*|ignore_done|horizon|hard_reset|lite_physics|seed"
    r"|env_configuration|env_name|env_lang)"
)
DEFAULT_ARM = {
    "type": "OSC_POSE",
    "input_max": 1,
    "input_min": -1,
    "output_max": [0.05, 0.05, 0.05, 0.5, 0.5, 0.5],
    "output_min": [-0.05, -0.05, -0.05, -0.5, -0.5, -0.5],
    "kp": 150,
    "damping_ratio": 1,
    "impedance_mode": "fixed",
    "position_limits": None,
    "orientation_limits": None,
    "uncouple_pos_ori": True,
    "input_type": "delta",
    "interpolation": None,
    "gripper": {"type": "GRIP"},
}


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


def task_from_settings(env: str, settings: dict[str, Any]) -> Task:
    if env not in RESTORABLE:
        raise DtkitError(f"the task {env} is not supported; dtkit restores {', '.join(RESTORABLE)}")
    options = {name: value for name, value in settings.items() if not COSMETIC.fullmatch(name)}
    for name in ("robots", "gripper_types", "controller_configs"):
        if isinstance(options.get(name), list) and len(options[name]) == 1:
            options[name] = options[name][0]
    robot, controller = options.get("robots", "Panda"), options.pop("controller_configs", None)
    if robot == "Panda" and options.get("gripper_types") == "PandaGripper":
        del options["gripper_types"]
    defaults = _defaults(env)
    options = {name: value for name, value in options.items() if value != defaults.get(name)}
    arm = _arm_controller(controller) if controller else DEFAULT_ARM
    if any(arm.get(name, value) != value for name, value in DEFAULT_ARM.items()):
        options["controller_configs"] = {"type": "BASIC", "body_parts": {"right": arm}}
    if not options and env in ARMS.values():
        return find_task(env)
    # Never the default task's name, so that it cannot be taken for it.
    name = f"{env} ({robot}, {arm['type']}, {options.get('control_freq', 20)} Hz, {digest(options)[:6]})"
    return Task(name, "robosuite", env, options)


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
    if '"cube_main"' in xml:
        return find_task("lift")
    # These models hold every object of their family. The one in use is the one not parked far away.
    for name, body, size, in_use, parked in (
        ("can", '"Can_main"', 71, 31, (10, 17, 24)),
        ("square", '"SquareNut_main"', 45, 10, (17,)),
    ):
        if body in xml and len(first_state) == size and abs(first_state[in_use]) < 2 < min(first_state[[*parked]]):
            return find_task(name)
    raise DtkitError(f"it does not say which task it holds; pass task= as one of {', '.join(ARMS)}")


def settings_for(task: Task) -> dict[str, Any]:
    """The `env_args` that robomimic expects."""
    if not task.is_arm:
        return {"env_name": task.env or task.name, "type": 2, "env_kwargs": task.options}
    arm = DEFAULT_ARM | {"input_ref_frame": "world", "ramp_ratio": 0.2}
    controller = {"type": "BASIC", "body_parts": {"right": arm}}
    shown = {"has_renderer": False, "has_offscreen_renderer": False, "use_camera_obs": False, "ignore_done": True}
    settings = {"robots": ["Panda"], "control_freq": 20, "controller_configs": controller, **shown, **task.options}
    return {"env_name": task.env, "env_version": "1.5.2", "type": 1, "env_kwargs": settings}
