"""Bodies that robosuite places anew in each episode, and that have no joint for a state row to hold."""

import re
from typing import Any

import mujoco
import numpy as np

from dtkit.records.episodes import Scene
from dtkit.sim import suite
from dtkit.support.errors import DtkitError


def placed_bodies(env: Any) -> list[int]:
    """Found by resetting twice: Door's frame, for one, and Wipe's marks."""
    poses = []
    for seed in range(2):
        suite.reseed(env, np.random.default_rng(seed))
        env.reset()
        model = env.sim.model._model
        poses.append(np.hstack([model.body_pos, model.body_quat]))
    return np.flatnonzero((poses[0] != poses[1]).any(1)).tolist()


def scene_of(model: mujoco.MjModel, bodies: list[int]) -> Scene:
    return tuple(np.hstack([model.body_pos[bodies], model.body_quat[bodies]]).ravel().tolist())


def place(model: mujoco.MjModel, bodies: list[int], scene: Scene) -> None:
    poses = np.reshape(scene, (len(bodies), 7))
    model.body_pos[bodies], model.body_quat[bodies] = poses[:, :3], poses[:, 3:]


def _tag(name: str) -> str:
    return rf'<body [^<>]{{0,999}}?name="{re.escape(name)}"[^<>]*?(?=/?>)'


def read_poses(model_file: str, names: list[str], where: str) -> Scene:
    """`model_file` is searched as text."""
    scene: list[float] = []
    for name in names:
        tag = re.search(_tag(name), model_file)
        if not tag:
            raise DtkitError(f"{where}: its `model_file` does not say where {name} was, and its states cannot. Add it.")
        for attribute, default in (("pos", "0 0 0"), ("quat", "1 0 0 0")):
            given = re.search(rf' {attribute}="([^"]*)"', tag[0])
            scene += map(float, (given[1] if given else default).split())
    return tuple(scene)


def write_poses(model_file: str, names: list[str], scene: Scene) -> str:
    for name, pose in zip(names, np.reshape(scene, (-1, 7)).astype(str), strict=False):
        tag = f'<body name="{name}" pos="{" ".join(pose[:3])}" quat="{" ".join(pose[3:])}"'
        model_file = re.sub(_tag(name), tag, model_file, count=1)
    return model_file
