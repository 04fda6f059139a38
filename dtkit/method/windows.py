"""The one definition of a context window, cut from recorded data and from running episodes alike."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from dtkit.episodes import Episode


class Steps(NamedTuple):
    """What a policy knows at each step, in the data's own units: steps end to end, or a batch of windows."""

    observation: Float[Tensor, "*steps observation"]
    previous: Float[Tensor, "*steps action"]  # the action before, zero at an episode's start
    return_to_go: Float[Tensor, " *steps"]
    time: Int[Tensor, " *steps"]  # steps since the episode began

    def to(self, device: torch.device | str) -> Self:
        return type(self)(*(part.to(device) for part in self))


def windows_at(steps: Steps, ends: Int[Tensor, " batch"], context: int) -> tuple[Steps, Int[Tensor, "batch context"]]:
    """The windows that end at `ends`, and their places in `steps`.

    A window never reaches into the episode before. A short one is padded on the right with its last
    step, where causal attention cannot see the padding.
    """
    starts = ends - steps.time[ends].clamp(max=context - 1)
    places = torch.minimum(starts[:, None] + torch.arange(context, device=ends.device), ends[:, None])
    return Steps(*(part[places] for part in steps)), places


def real_steps(window: Steps) -> Bool[Tensor, "batch context"]:
    """False on padding."""
    return window.time - window.time[:, :1] == torch.arange(window.time.shape[1], device=window.time.device)


def action_vectors(actions: np.ndarray, choices: int) -> Float[np.ndarray, "step action"]:
    """Discrete actions, of which there are `choices`, become one-hot."""
    return np.eye(choices, dtype=np.float32)[actions] if choices else actions


class Batch(NamedTuple):
    window: Steps
    actions: Float[Tensor, "batch context chunk action"]
    mask: Bool[Tensor, "batch context chunk"]  # false on padding and past an episode's end


class Buffer:
    """Episodes laid end to end on a device, so that a batch is sampled without the host."""

    def __init__(self, episodes: Sequence[Episode], weights: np.ndarray, choices: int, device: torch.device) -> None:
        def joined(parts: list[np.ndarray], dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.as_tensor(np.concatenate(parts), dtype=dtype, device=device)

        self.device = device
        self.actions = joined([action_vectors(episode.actions, choices) for episode in episodes])
        time = joined([np.arange(len(episode)) for episode in episodes], torch.long)
        self.steps = Steps(
            observation=joined([episode.observations for episode in episodes]),
            previous=self.actions.roll(1, 0) * (time > 0)[:, None],
            return_to_go=joined([episode.rewards[::-1].cumsum()[::-1] for episode in episodes]),
            time=time,
        )
        lengths = [len(episode) for episode in episodes]
        self.left = joined([np.arange(length, 0, -1) for length in lengths], torch.long)
        probabilities = np.repeat(weights, lengths).cumsum()
        self.cumulative = torch.as_tensor(probabilities / probabilities[-1], device=device)

    def at(self, quantiles: Float[Tensor, " batch"], context: int, chunk: int) -> Batch:
        ends = torch.searchsorted(self.cumulative, quantiles)
        window, places = windows_at(self.steps, ends, context)
        ahead = torch.arange(chunk, device=ends.device)
        mask = real_steps(window)[..., None] & (ahead < self.left[places][..., None])
        return Batch(window, self.actions[places[..., None] + ahead * mask], mask)

    def sample(self, size: int, context: int, chunk: int) -> Batch:
        return self.at(torch.rand(size, dtype=torch.float64, device=self.device), context, chunk)
