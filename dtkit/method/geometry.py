"""Rotations, and goals that stay where they are while a hand moves. A quaternion has its w last."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

Vector = Float[Tensor, "*steps 3"]
Quaternion = Float[Tensor, "*steps 4"]
Poses = Float[Tensor, "*steps 7"]  # a position, then a quaternion
Actions = Float[Tensor, "*steps action"]

TINY = 1e-12  # under a root, so that no turn at all still has an axis


def turned(points: Float[Tensor, "*steps 2"], angle: Float[Tensor, " *steps"]) -> Float[Tensor, "*steps 2"]:
    x, y = points.unbind(-1)
    return torch.stack([angle.cos() * x - angle.sin() * y, angle.sin() * x + angle.cos() * y], -1)


def products(q: Quaternion) -> Float[Tensor, "*steps 10"]:
    """Of each pair of its parts. They are the same for q and -q."""
    return torch.cat([q * q, q * q.roll(1, -1), q[..., :2] * q[..., 2:]], -1)


def multiply(p: Quaternion, q: Quaternion) -> Quaternion:
    (px, py, pz, pw), (qx, qy, qz, qw) = p.unbind(-1), q.unbind(-1)
    x = pw * qx + px * qw + py * qz - pz * qy
    y = pw * qy + py * qw + pz * qx - px * qz
    z = pw * qz + pz * qw + px * qy - py * qx
    w = pw * qw - px * qx - py * qy - pz * qz
    return torch.stack([x, y, z, w], -1)


def inverse(q: Quaternion) -> Quaternion:
    return torch.cat([-q[..., :3], q[..., 3:]], -1)


def rotated(vector: Vector, q: Quaternion) -> Vector:
    axis, vector = torch.broadcast_tensors(q[..., :3], vector)
    twice = 2 * torch.linalg.cross(axis, vector)
    return vector + q[..., 3:] * twice + torch.linalg.cross(axis, twice)


def _length(vector: Vector) -> Float[Tensor, "*steps 1"]:
    return (vector.square().sum(-1, keepdim=True) + TINY).sqrt()


def to_quaternion(turn: Vector) -> Quaternion:
    angle = _length(turn)
    return torch.cat([turn / angle * (angle / 2).sin(), (angle / 2).cos()], -1)


def to_turn(q: Quaternion) -> Vector:
    """The rotation vector, the short way round."""
    axis, w = torch.where(q[..., 3:] < 0, -q, q).split([3, 1], -1)
    sine = _length(axis)
    return axis / sine * 2 * torch.atan2(sine, w)


class Body(NamedTuple):
    """Where its pose starts in an observation."""

    position: int
    quaternion: int

    def pose(self, observation: Float[Tensor, "*steps observation"]) -> Poses:
        position, quaternion = self
        return torch.cat([observation[..., position : position + 3], observation[..., quaternion : quaternion + 4]], -1)


class Hand(NamedTuple):
    """A body that an action's first three columns move, and its next three turn, in the world's axes."""

    body: Body
    metres: float  # for an action of 1
    radians: float

    def aimed(self, actions: Actions, source: Poses, now: Poses) -> Actions:
        """The actions that make, from `now`, for the goals that these made for from `source`."""
        move = actions[..., :3] + (source[..., :3] - now[..., :3]) / self.metres
        goal = multiply(to_quaternion(self.radians * actions[..., 3:6]), source[..., 3:])
        turn = to_turn(multiply(goal, inverse(now[..., 3:]))) / self.radians
        return torch.cat([move, turn, actions[..., 6:]], -1)

    def into_frame(self, actions: Actions, now: Poses, frame: Poses) -> Actions:
        """Each goal's place from the frame's origin, and the turn to it, in the frame's axes."""
        place = now[..., :3] + self.metres * actions[..., :3] - frame[..., :3]
        back = inverse(frame[..., 3:])
        return torch.cat([rotated(place, back), rotated(actions[..., 3:6], back), actions[..., 6:]], -1)

    def out_of_frame(self, framed: Actions, now: Poses, frame: Poses) -> Actions:
        place = frame[..., :3] + rotated(framed[..., :3], frame[..., 3:])
        move = (place - now[..., :3]) / self.metres
        return torch.cat([move, rotated(framed[..., 3:6], frame[..., 3:]), framed[..., 6:]], -1)
