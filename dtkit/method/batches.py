"""Training batches, cut from episodes that lie end to end on a device, and the noise on them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from dtkit.method.config import Config
from dtkit.method.inputs import Hands, States, Steps, real_steps, windows_at
from dtkit.method.pauses import Shortened
from dtkit.method.problem import Problem
from dtkit.records.episodes import Episode, Rows

WHOLE = 2**53  # a probability of 1. Integers are as exact as float64, which Apple's GPUs lack.
HISTORY_DROPOUT = 0.5  # the share of windows that are cut to a random length
PAST_NOISE = 3  # times the noise on the step that acts, so that the last motion is not worth copying
ROOM_FOR_FRAMES = 0.25  # of a GPU's free memory, which several runs may share

Read = Callable[[Sequence[str], Sequence[int]], np.ndarray]  # a frame of each film
Places = Int[Tensor, " batch"]  # of steps in a buffer


class Batch(NamedTuple):
    window: Steps
    actions: Float[Tensor, "batch context chunk action"]
    mask: Bool[Tensor, "batch context chunk"]  # false on padding, past an episode's end, and from a bad step on
    hands: Hands | None  # where a hand is declared
    places: Int[Tensor, "batch context"]
    # What each step's chunk led to. Only a user's method gets these, since they cost time.
    rewards: Float[Tensor, "batch context"] | None = None
    next_window: Steps | None = None
    terminated: Bool[Tensor, "batch context"] | None = None
    truncated: Bool[Tensor, "batch context"] | None = None


def _steps_until(stops: Bool[np.ndarray, " step"]) -> Int[np.ndarray, " step"]:
    """From each step to the next at which `stops` is true, or else to the episode's length."""
    steps = np.arange(len(stops))
    return np.minimum.accumulate(np.where(stops, steps, len(steps))[::-1])[::-1] - steps


def _steps_ahead(episode: Episode) -> Int[np.ndarray, " step"]:
    """How far a chunk may look. What follows a wait depends on when that ends, so a chunk waits on."""
    ahead = (_steps_until(episode.marked("bad")) - 1).clip(min=0)
    return np.minimum(ahead, _steps_until(episode.ends_a_wait)) if isinstance(episode, Shortened) else ahead


class Buffer:
    """A batch is sampled without the host, so that a GPU can replay a whole step."""

    def __init__(
        self,
        episodes: Sequence[Episode],
        probabilities: Float[np.ndarray, " episode"],
        problem: Problem,
        device: torch.device,
    ) -> None:
        def joined(parts: list[Any], dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.as_tensor(np.concatenate(parts), dtype=dtype).to(device)

        def told(observations: Rows, episode: Episode) -> Rows:
            task = np.float32([name == episode.task for name in problem.tasks])  # type: ignore[arg-type]
            return np.hstack([observations, np.tile(task, (len(observations), 1))])

        lengths = [len(episode) for episode in episodes]
        time = joined([np.arange(length) for length in lengths], torch.long)
        self.device = device
        self.problem = problem
        self.actions = joined([problem.vectors(episode.actions) for episode in episodes])
        self.steps = Steps(
            observation=joined([told(episode.observations, episode) for episode in episodes]),
            previous=self.actions.roll(1, 0) * (time > 0)[:, None],
            return_to_go=joined([episode.rewards[::-1].cumsum()[::-1] for episode in episodes]),
            time=time,
        )
        self.rewards = joined([episode.rewards for episode in episodes])
        self.dense = joined([episode.dense for episode in episodes])
        self.steps_after = joined([np.arange(length)[::-1] for length in lengths], torch.long)
        self.good_steps = joined([_steps_until(episode.marked("bad")) for episode in episodes], torch.long)
        self.steps_ahead = joined([_steps_ahead(episode) for episode in episodes], torch.long)
        self.episode = joined([np.repeat(np.arange(len(episodes)), lengths)], torch.long)
        self.finals = joined([told(episode.last_seen[None], episode) for episode in episodes])
        self.terminated = joined([[episode.terminated for episode in episodes]], torch.bool)
        self.films = [episode.films for episode in episodes]
        frames = [each.frames if isinstance(each, Shortened) else np.arange(len(each)) for each in episodes]
        self.frame = joined(frames, torch.long)
        self.held: Tensor | None = None  # every step's frames, if they are on the device
        self.hands = problem.hand and problem.hand.body.pose(self.steps.observation)
        cumulative = (np.repeat(probabilities, lengths) * (self.good_steps > 0).cpu().numpy()).cumsum()
        self.cumulative = torch.as_tensor((cumulative / cumulative[-1] * WHOLE).astype(np.int64), device=device)

    def sample(self, count: int) -> Places:
        """Each is as likely as its episode's probability says."""
        source = "cpu" if self.device.type == "mps" else self.device  # its random integers may have only 32 bits
        draws = torch.randint(WHOLE, [count], device=source).to(self.device)
        return torch.searchsorted(self.cumulative, draws, right=True)

    def spread(self, count: int) -> Places:
        """Like `sample`, but evenly and with no randomness."""
        quantiles = (2 * torch.arange(count, device=self.device) + 1) * (WHOLE // (2 * count))
        return torch.searchsorted(self.cumulative, quantiles)

    def batch(self, ends: Places, context: int, chunk: int, history: Int[Tensor, " batch"] | None = None) -> Batch:
        """As it was recorded."""
        window, places = windows_at(self.steps, ends, context, history)
        ahead = torch.arange(chunk, device=self.device)
        later = places[..., None] + ahead.minimum(self.steps_ahead[places][..., None])
        mask = real_steps(window)[..., None] & (ahead < self.good_steps[places][..., None])
        return Batch(window, self.actions[later], mask, None if self.hands is None else self.hands[later], places)

    def with_outcomes(self, batch: Batch) -> Batch:
        places, chunk = batch.places, batch.mask.shape[-1]
        left = self.steps_after[places] + 1
        taken = left.clamp(max=chunk)
        ahead = torch.arange(chunk, device=self.device)
        earned = self.rewards[places[..., None] + ahead.minimum(left[..., None] - 1)]
        rewards = (earned * (ahead < taken[..., None])).sum(-1)
        is_end, episode = taken == left, self.episode[places]
        following = self.steps.observation[places + taken.minimum(left - 1)]
        next_window = Steps(
            observation=torch.where(is_end[..., None], self.finals[episode], following),
            previous=self.actions[places + taken - 1],
            return_to_go=batch.window.return_to_go - rewards,
            time=batch.window.time + taken,
        )
        terminated = is_end & self.terminated[episode]
        truncated = is_end & ~terminated
        return batch._replace(rewards=rewards, next_window=next_window, terminated=terminated, truncated=truncated)

    def frames(self, places: Places, time: Int[Tensor, " batch"], read: Read) -> Tensor:
        """Of those steps' episodes at that time, shaped (batch, camera, ...). None follows the last step."""
        places = places + (time - self.steps.time[places]).minimum(self.steps_after[places])
        if self.held is not None:
            return self.held[places]
        films = [film for episode in self.episode[places].tolist() for film in self.films[episode]]
        frames = read(films, self.frame[places].repeat_interleave(self.problem.cameras).tolist())
        return torch.from_numpy(frames).unflatten(0, (len(places), -1)).to(self.device)

    def hold_frames(self, read: Read, free_bytes: int) -> bool:
        """Keep them all on the device, if they fit."""
        places = torch.arange(len(self.frame), device=self.device)
        (first,) = self.frames(places[:1], self.steps.time[:1], read)
        if len(places) * first.nbytes > ROOM_FOR_FRAMES * free_bytes:
            return False
        held = first.new_empty(len(places), *first.shape)
        for piece in places.split(256):
            held[piece] = self.frames(piece, self.steps.time[piece], read)
        self.held = held
        return True


# Augmentation


def augmented(buffer: Buffer, ends: Places, config: Config) -> Batch:
    history = None
    if config.observation_noise and config.context > 1:
        shortened = torch.randint(config.context, ends.shape, device=ends.device)
        is_shortened = torch.rand(ends.shape, device=ends.device) < HISTORY_DROPOUT
        history = torch.where(is_shortened, shortened, config.context - 1)
    return buffer.batch(ends, config.context, config.chunk, history)


def noisy(states: States, window: Steps, deviations: Float[Tensor, " feature"]) -> States:
    is_past = window.time < window.time[:, -1:]
    return states + deviations * torch.where(is_past, PAST_NOISE, 1)[..., None] * torch.randn_like(states)
