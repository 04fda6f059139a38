"""robosuite's settings, as the `env_args` of a file of any generation give them."""

import inspect
import json
import re
from typing import Any

from dtkit.sim import suite
from dtkit.support.errors import DtkitError

DEFAULT_CONTROLLER = {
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
IN_THE_WORLD = DEFAULT_CONTROLLER | {
    "input_ref_frame": "world"
}  # robomimic's. robosuite's own acts in the base's axes.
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
    for base in reversed(suite.tasks()[env].__mro__):
        defaults |= {name: each.default for name, each in inspect.signature(base.__init__).parameters.items()}
    return json.loads(json.dumps(defaults | {"robots": suite.usual_robots(env)}, default=str))


def basic(arm: dict[str, Any], robots: str | list[str] = "Panda") -> dict[str, Any]:
    """The controller with those settings for every arm."""
    names = [robots] if isinstance(robots, str) else robots
    known = suite.robosuite().models.robots.robot_model.REGISTERED_ROBOTS if names != ["Panda"] else {}
    has_left = any("left" in getattr(known.get(name), "arms", ()) for name in names)
    return {"type": "BASIC", "body_parts": dict.fromkeys(("right", "left")[: 1 + has_left], arm)}


def _shared_controller(given: Any) -> dict[str, Any]:
    first, *others = map(_arm_controller, given if isinstance(given, list) else [given])
    if any(other != first for other in others):
        raise DtkitError("its robots have different controllers; dtkit drives two arms with one")
    return first


def options_from(env: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Those that matter and differ from the default."""
    if env not in suite.tasks():
        raise DtkitError(f"the task {env} is not supported; dtkit restores {', '.join(suite.tasks())}")
    options = {name: value for name, value in settings.items() if not COSMETIC.fullmatch(name)}
    for name in ("robots", "gripper_types", "controller_configs"):
        if isinstance(options.get(name), list) and len(options[name]) == 1:
            options[name] = options[name][0]
    robot, controller = options.get("robots", suite.usual_robots(env)), options.pop("controller_configs", None)
    if robot == suite.usual_robots(env) and options.get("gripper_types") == "PandaGripper":
        del options["gripper_types"]
    defaults = _defaults(env)
    options = {name: value for name, value in options.items() if value != defaults.get(name)}
    arm = _shared_controller(controller) if controller else DEFAULT_CONTROLLER
    if any(arm.get(name, value) != value for name, value in DEFAULT_CONTROLLER.items()):
        options["controller_configs"] = basic(arm, robot)
    elif suite.has_two_arms(env) and arm.get("input_ref_frame") == "world":  # one arm's base has the world's axes
        options["controller_configs"] = basic(IN_THE_WORLD, robot)
    if suite.has_two_arms(env) and str(settings.get("env_configuration")).endswith("parallel"):
        options["env_configuration"] = "parallel"
    return options


def stated(env: str, options: dict[str, Any]) -> dict[str, Any]:
    """How robomimic's files describe a task."""
    has_two_arms = suite.has_two_arms(env)
    arm = DEFAULT_CONTROLLER | {"input_ref_frame": "base" if has_two_arms else "world", "ramp_ratio": 0.2}
    settings = {
        "robots": ["Panda"] * (1 + has_two_arms),
        "control_freq": 20,
        "controller_configs": basic(arm, options.get("robots", "Panda")),
        "has_renderer": False,
        "has_offscreen_renderer": False,
        "use_camera_obs": False,
        "ignore_done": True,
    }
    return {"env_name": env, "env_version": "1.5.2", "type": 1, "env_kwargs": settings | options}
