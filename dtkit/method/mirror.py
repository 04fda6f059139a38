"""Reflected episodes, for pushing a symmetric object to a fixed goal. Points are complex numbers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex
from scipy.spatial import KDTree

from dtkit.episodes import Episode, Rows
from dtkit.method.shape import Shape, measured_episodes

Points = Complex[np.ndarray, " step"]

LEAST_CONTACTS = 200


class Mirror(NamedTuple):
    """The line through the goal along which the object, once there, is symmetric."""

    goal: complex
    goal_angle: float
    axis: complex  # the line's direction in the object's frame
    least_angle: float  # where the data's angles wrap

    def reflect(self, points: Points) -> Points:
        direction = self.axis * np.exp(1j * self.goal_angle)
        return self.goal + direction**2 * np.conj(points - self.goal)


def _points(rows: Rows, column: int = 0) -> Points:
    return rows[:, column] + 1j * rows[:, column + 1]


def _rows(points: Points) -> Rows:
    return np.column_stack([points.real, points.imag])


def _contacts(episode: Episode, point: int, pose: int) -> Points:
    """Where the agent was, in the object's frame, whenever the object had just moved. They trace its outline."""
    seen = episode.observations
    moved = np.diff(seen[:, pose : pose + 3], axis=0).any(1)
    framed = (_points(seen, point) - _points(seen, pose)) * np.exp(-1j * seen[:, pose + 2])
    return framed[1:][moved]


def find_mirror(episodes: Sequence[Episode], shape: Shape) -> Mirror | None:
    """There is one if episodes end at one pose, and the object's outline lies on its own reflection."""
    if shape.planar is None or shape.observations != 5 or shape.cameras:  # other inputs may not be symmetric
        return None
    point, pose = shape.planar
    ends = np.array([episode.observations[-1] for episode in episodes], float)
    goal = complex(*np.median(ends[:, pose : pose + 2], axis=0))
    facing = complex(np.median(np.cos(ends[:, pose + 2])), np.median(np.sin(ends[:, pose + 2])))
    outline = np.concatenate([_contacts(episode, point, pose) for episode in measured_episodes(episodes)])
    if len(outline) < LEAST_CONTACTS:
        return None
    near = 0.1 * outline.std()
    at_goal = (np.abs(_points(ends, pose) - goal) < 2 * near) & (np.abs(np.exp(1j * ends[:, pose + 2]) - facing) < 0.2)
    if at_goal.mean() < 0.5:
        return None
    least_angle = float(min(episode.observations[:, pose + 2].min() for episode in episodes))
    tree = KDTree(_rows(outline))

    def distance(points: Points) -> float:
        return np.percentile(tree.query(_rows(points))[0], 75)

    # A shift spoils a true outline, but not a cloud of points, which would fit any reflection.
    shifted = distance(outline + near * (1 + 1j))
    for axis in (1, 1j):
        if distance(axis**2 * np.conj(outline)) < 0.5 * shifted:
            return Mirror(goal, float(np.angle(facing)), axis, least_angle)
    return None


def reflected(episode: Episode, mirror: Mirror, shape: Shape) -> Episode:
    assert shape.planar
    point, pose = shape.planar
    seen = episode.observations.copy()
    for column in (point, pose):
        seen[:, column : column + 2] = _rows(mirror.reflect(_points(seen, column)))
    angles = 2 * mirror.goal_angle - seen[:, pose + 2]
    seen[:, pose + 2] = mirror.least_angle + (angles - mirror.least_angle) % (2 * np.pi)
    actions = _rows(mirror.reflect(_points(episode.actions))).astype(np.float32)
    return replace(episode, observations=seen, actions=actions, final_observation=None, states=None)
