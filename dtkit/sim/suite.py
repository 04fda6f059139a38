"""Stock robosuite: importing it quietly and building its environments."""

import copy
import logging
import os
import sys
from functools import cache
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np

from dtkit.support.errors import DtkitError


def spare_opencv() -> None:
    """OpenCV needs libGL, and the simulators that import it use it only for viewers that dtkit never opens."""
    try:
        import cv2  # noqa: F401
    except ImportError:
        sys.modules["cv2"] = ModuleType("cv2")


@cache
def robosuite() -> ModuleType:
    spare_opencv()
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with patch.dict(os.environ):  # the import overwrites MUJOCO_GL
            import robosuite
    finally:
        logging.disable(before)
    logging.getLogger("robosuite_logs").setLevel(logging.ERROR)
    return robosuite


def tasks() -> dict[str, Any]:
    """robosuite's own, and any that a user has defined."""
    return robosuite().environments.base.REGISTERED_ENVS


def has_two_arms(env: str) -> bool:
    return any(base.__name__ == "TwoArmEnv" for base in tasks().get(env, object).__mro__)


def usual_robots(env: str) -> str | list[str]:
    return ["Panda", "Panda"] if has_two_arms(env) else "Panda"


def arms(env: Any) -> list[tuple[Any, str]]:
    """Each robot with the name of each of its arms, in the order of their actions."""
    return [(robot, arm) for robot in env.robots for arm in robot.arms]


def make(env: str, options: dict[str, Any], **overrides: Any) -> Any:
    is_shaped = env != "TwoArmTransport"  # it has no shaped reward, and would pay nothing the first time it is asked
    settings = {"robots": usual_robots(env), **copy.deepcopy(options), "reward_shaping": is_shaped, "ignore_done": True}
    suite = robosuite()
    try:
        return suite.make(env, **settings | overrides, has_offscreen_renderer=False, use_camera_obs=False)
    except Exception as error:  # robosuite refuses with bare exceptions and assertions
        raise DtkitError(f"robosuite {suite.__version__} cannot build {env} with {options}: {error}") from error


def reseed(env: Any, rng: np.random.Generator) -> None:
    # The samplers hold the generator that the environment was built with, so it is changed in place.
    env.rng.bit_generator.state = np.random.default_rng(rng.integers(2**63)).bit_generator.state
