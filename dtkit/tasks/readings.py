"""An observation as a user's own loop gives it: an array, a dict of the data's keys, or LeRobot's named joints."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dtkit.records.columns import ACTION
from dtkit.records.episodes import Vector
from dtkit.records.named import NamedArray
from dtkit.support.errors import DtkitError
from dtkit.tasks.spec import Spec

CAMERA_PREFIX = "observation.images."  # LeRobot's datasets add it to a robot's own name for a camera


def joints(spec: Spec, key: str) -> list[str]:
    """Empty unless each column has a name of its own."""
    parts = spec.declared.of_key(key)
    return [part.name for part in parts] if all(part.size == 1 for part in parts) else []


def has_named_joints(spec: Spec, observation: Any) -> bool:
    if not isinstance(observation, Mapping):
        return False
    return any(name in observation for key in spec.slices if key not in observation for name in joints(spec, key))


def by_key(spec: Spec, observation: Mapping[str, Any]) -> dict[str, Any]:
    keyed = dict(observation)
    used: set[str] = set()  # a joint's position must not be taken for its effort too
    for key in spec.slices:
        if key not in observation and any(name in observation for name in set(joints(spec, key)) - used):
            used.update(joints(spec, key))
            if missing := [name for name in joints(spec, key) if name not in observation]:
                raise DtkitError(f"act(): the observation lacks {', '.join(missing)}, which the recordings have.")
            keyed[key] = [observation[name] for name in joints(spec, key)]
    for camera in spec.cameras:
        if camera not in observation and (name := camera.removeprefix(CAMERA_PREFIX)) in observation:
            keyed[camera] = observation[name]
    spec.check_keys(keyed, "act()")
    return keyed


def flat(spec: Spec, observation: Any) -> Vector:
    """Its numbers side by side. A dict must be `by_key`."""
    if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], Mapping):
        raise DtkitError("act() got the (observation, info) pair that reset() returns. Pass the observation alone.")
    if spec.cameras and not isinstance(observation, Mapping):
        raise DtkitError(f"This policy has cameras, so act() takes a dict of {', '.join(spec.keys)}.")
    parts = [observation[key] for key in spec.slices] if isinstance(observation, Mapping) else [observation]
    try:
        return np.concatenate([np.zeros(0, np.float32), *(np.asarray(part, np.float32).ravel() for part in parts)])
    except (TypeError, ValueError) as error:
        raise DtkitError(f"act() takes an array of numbers or a dict of them, not {observation!r:.80}.") from error


def named_action(spec: Spec, action: Vector) -> Vector:
    """So that a LeRobot robot's `send_action` can take it as it is."""
    names = joints(spec, ACTION)
    return NamedArray.of(action, dict(zip(names, action.tolist(), strict=True))) if names and action.ndim else action
