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


def make(env: str, options: dict[str, Any], **overrides: Any) -> Any:
    settings = {"robots": "Panda", **copy.deepcopy(options), "reward_shaping": True, "ignore_done": True}
    suite = robosuite()
    try:
        return suite.make(env, **settings | overrides, has_offscreen_renderer=False, use_camera_obs=False)
    except Exception as error:  # robosuite refuses with bare exceptions and assertions
        raise DtkitError(f"robosuite {suite.__version__} cannot build {env} with {options}: {error}") from error


def reseed(env: Any, rng: np.random.Generator) -> None:
    # The samplers hold the generator that the environment was built with, so it is changed in place.
    env.rng.bit_generator.state = np.random.default_rng(rng.integers(2**63)).bit_generator.state
