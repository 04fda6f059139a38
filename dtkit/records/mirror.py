"""An episode as a declared mirror shows it. It stands upright at an x and a y, and faces along an angle."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from dtkit.records.columns import ACTION, Columns
from dtkit.records.episodes import Episode, Rows

Mirror = tuple[float, ...]


def _vector(values: Rows, mirror: Mirror) -> Rows:
    across = np.zeros(values.shape[1])
    across[:2] = math.cos(mirror[2]), math.sin(mirror[2])
    return values - 2 * np.outer(values @ across, across)


def _point(values: Rows, mirror: Mirror) -> Rows:
    centre = np.zeros(values.shape[1])
    centre[:2] = mirror[:2]
    return centre + _vector(values - centre, mirror)


def _planar_pose(values: Rows, mirror: Mirror) -> Rows:
    return np.column_stack([_point(values[:, :2], mirror), (2 * mirror[2] - values[:, 2]) % math.tau])


def _quaternion(values: Rows, mirror: Mirror) -> Rows:
    """A reflection is no rotation, so the body's own y is flipped too: a half turn on either side of it."""
    x, y, z, w = values.T
    cos, sin = math.cos(mirror[2]), math.sin(mirror[2])
    return np.column_stack([cos * y - sin * x, cos * x + sin * y, -cos * w - sin * z, sin * w - cos * z])


REFLECTIONS: dict[str, Callable[[Rows, Mirror], Rows]] = {
    "position": _point,
    "target": _point,
    "planar pose": _planar_pose,
    "quaternion": _quaternion,
    "local position": lambda values, mirror: values * [1, -1, 1],
    "local quaternion": lambda values, mirror: values * [-1, 1, -1, 1],
    "move": _vector,
    "turn": lambda values, mirror: -_vector(values, mirror),
    "scalar": lambda values, mirror: values,
    "switch": lambda values, mirror: values,
}


def can_reflect(columns: Columns, slices: Mapping[str, slice]) -> bool:
    """Only if every column's reflection is known."""
    keys = [columns.of_key(key) for key in (*slices, ACTION)]
    parts = [part for key in keys for part in key]
    has_places = all(part.size in (2, 3) for part in parts if part.kind == "position")
    has_targets = all(part.of for part in parts if part.kind == "target")
    return all(keys) and has_places and has_targets and all(part.kind in REFLECTIONS for part in parts)


def reflected(episode: Episode, columns: Columns, slices: Mapping[str, slice]) -> Episode:
    def reflect(rows: Rows, where: Mapping[str, slice]) -> Rows:
        image = rows.copy()
        for part, start in columns.placed(where):
            own = slice(start, start + part.size)
            image[:, own] = REFLECTIONS[part.kind](rows[:, own], columns.mirror)
        return image

    seen = reflect(np.vstack([episode.observations, episode.last_seen]), slices)
    actions = reflect(episode.actions, {ACTION: slice(None)})
    return replace(episode, observations=seen[:-1], final_observation=seen[-1], actions=actions)
