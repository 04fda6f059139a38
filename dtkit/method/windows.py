"""The one definition of a context window, cut from recorded data and from running episodes alike."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from dtkit.episodes import Episode
from dtkit.pictures import read_frames

WHOLE = 2**53  # a probability of 1. Integers are as exact as float64, which Apple's GPUs lack.


class Steps(NamedTuple):
    """What a policy knows at each step, in the data's own units: steps end to end, or a batch of windows."""

    observation: Float[Tensor, "*steps observation"]
    previous: Float[Tensor, "*steps action"]  # the action before, zero at an episode's start
    return_to_go: Float[Tensor, " *steps"]
    time: Int[Tensor, " *steps"]  # steps since the episode began

    def to(self, device: torch.device | str) -> Self:
        return type(self)(*(part.to(device) for part in self))


class Batch(NamedTuple):
    window: Steps
    actions: Float[Tensor, "batch context chunk action"]
    mask: Bool[Tensor, "batch context chunk"]  # false on padding and past an episode's end
    speed: Float[Tensor, "batch 1"]  # at which the actions are replayed: 1 is as recorded
    places: Int[Tensor, "batch context"]  # of the window's steps in the buffer


def windows_at(
    steps: Steps, ends: Int[Tensor, " batch"], context: int, history: Int[Tensor, " batch"] | None = None
) -> tuple[Steps, Int[Tensor, "batch context"]]:
    """The windows that end at `ends`, and their places in `steps`. `history` limits the earlier steps in each.

    A window never reaches into the episode before. A short one is padded on the right with its last
    step, where causal attention cannot see the padding.
    """
    starts = ends - steps.time[ends].clamp(max=context - 1 if history is None else history)  # type: ignore[arg-type]
    places = torch.minimum(starts[:, None] + torch.arange(context, device=ends.device), ends[:, None])
    return Steps(*(part[places] for part in steps)), places


def real_steps(window: Steps) -> Bool[Tensor, "batch context"]:
    """False on padding."""
    return window.time - window.time[:, :1] == torch.arange(window.time.shape[1], device=window.time.device)


def last_step(values: Tensor, window: Steps) -> Tensor:
    """Of values shaped (batch, context, ...), those of each window's last real step, shaped (batch, 1, ...)."""
    last = window.time[:, -1] - window.time[:, 0]
    return values[torch.arange(last.shape[0], device=last.device), last][:, None]  # len() would fix ONNX's batch


def action_vectors(actions: np.ndarray, choices: int) -> Float[np.ndarray, "step action"]:
    """Discrete actions, of which there are `choices`, become one-hot."""
    return np.eye(choices, dtype=np.float32)[actions] if choices else actions


class Buffer:
    """Episodes laid end to end on a device, so that a batch is sampled without the host."""

    def __init__(
        self,
        episodes: Sequence[Episode],
        probabilities: Float[np.ndarray, " episode"],
        choices: int,
        device: torch.device,
    ) -> None:
        def joined(parts: list[np.ndarray], dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.as_tensor(np.concatenate(parts), dtype=dtype).to(device)

        lengths = [len(episode) for episode in episodes]
        time = joined([np.arange(length) for length in lengths], torch.long)
        self.device = device
        self.actions = joined([action_vectors(episode.actions, choices) for episode in episodes])
        self.steps = Steps(
            observation=joined([episode.observations for episode in episodes]),
            previous=self.actions.roll(1, 0) * (time > 0)[:, None],
            return_to_go=joined([episode.rewards[::-1].cumsum()[::-1] for episode in episodes]),
            time=time,
        )
        self.films = [episode.films for episode in episodes]
        self.episode = np.repeat(np.arange(len(episodes)), lengths)
        self.steps_after = joined([np.arange(length)[::-1] for length in lengths], torch.long)
        cumulative = np.repeat(probabilities, lengths).cumsum()
        self.cumulative = torch.as_tensor((cumulative / cumulative[-1] * WHOLE).astype(np.int64), device=device)

    def sample(self, count: int) -> Int[Tensor, " count"]:
        """Places, each as likely as its episode's probability says."""
        source = "cpu" if self.device.type == "mps" else self.device  # its random integers may have only 32 bits
        return torch.searchsorted(self.cumulative, torch.randint(WHOLE, [count], device=source).to(self.device))

    def spread(self, count: int) -> Int[Tensor, " count"]:
        """Like `sample`, but evenly and with no randomness."""
        quantiles = (2 * torch.arange(count, device=self.device) + 1) * (WHOLE // (2 * count))
        return torch.searchsorted(self.cumulative, quantiles)

    def batch(
        self,
        ends: Int[Tensor, " batch"],
        context: int,
        chunk: int,
        speed: Float[Tensor, "batch 1"] | None = None,
        history: Int[Tensor, " batch"] | None = None,
    ) -> Batch:
        """Each step's chunk holds the actions `speed` steps apart, interpolated between the recorded ones."""
        window, places = windows_at(self.steps, ends, context, history)
        speed = torch.ones(len(ends), 1, device=self.device) if speed is None else speed
        ahead = speed[..., None] * torch.arange(chunk, device=self.device)
        last = self.steps_after[places][..., None]
        mask = real_steps(window)[..., None] & (ahead < last + 1)
        before = self.actions[places[..., None] + ahead.floor().long().minimum(last)]
        after = self.actions[places[..., None] + ahead.ceil().long().minimum(last)]
        return Batch(window, before.lerp(after, ahead.frac()[..., None]), mask, speed, places)

    def frames(self, places: Int[Tensor, " step"], shape: tuple[int, ...], dtype: type) -> Tensor:
        """From each camera's film, shaped (step, camera, *shape)."""
        films = [film for episode in self.episode[places.cpu().numpy()] for film in self.films[episode]]
        steps = self.steps.time[places].repeat_interleave(len(self.films[0])).tolist()
        frames = torch.from_numpy(read_frames(films, steps, shape, dtype))
        return frames.unflatten(0, (len(places), -1)).to(self.device)
