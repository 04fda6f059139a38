"""A plan at a speed below 1, for a target that leaves more time than the task needs."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from dtkit.method.inputs import Chunks

Speeds = Float[Tensor, " batch"]


def _at(chunks: Chunks, places: Float[Tensor, "batch chunk"]) -> Chunks:
    return chunks.gather(1, places.long()[..., None].expand(-1, -1, chunks.shape[2]))


def with_pauses(
    chunks: Chunks, speed: Speeds, rest: Float[Tensor, " action"], is_held: Bool[Tensor, " action"]
) -> Chunks:
    """With idle steps spread evenly among its actions, which needs no meaning."""
    places = (speed[:, None] * torch.arange(-1, chunks.shape[1], device=chunks.device)).floor()
    moves_on = (places[:, 1:] > places[:, :-1])[..., None]
    return torch.where(is_held | moves_on, _at(chunks, places[:, 1:]), rest)


def warped(chunks: Chunks, speed: Speeds, kinds: tuple[str, ...]) -> Chunks:
    """Along the same path. `kinds` has `rate`, `goal`, `target` or `switch` for each column."""
    places = speed[:, None] * torch.arange(chunks.shape[1], device=chunks.device)
    before, after = _at(chunks, places.floor()), _at(chunks, places.ceil())
    between, speed = before.lerp(after, places.frac()[..., None]), speed[:, None, None]
    slowed = {
        "rate": between * speed,
        "goal": between - (1 - speed) * chunks[:, :1],  # a slower hand needs less of a lead
        "target": between,
        "switch": before,
    }
    return torch.stack([slowed[kind][..., column] for column, kind in enumerate(kinds)], -1)
