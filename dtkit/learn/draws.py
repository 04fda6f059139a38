"""How often training draws each episode."""

import numpy as np
from jaxtyping import Bool, Float

from dtkit.data.dataset import Dataset
from dtkit.learn.config import Config

# The jitter that halves an episode's chance. In robomimic's data, people have 0.02 or less and machines 0.3.
JITTER = 0.05


def best_episodes(data: Dataset) -> Bool[np.ndarray, " episode"]:
    """The successes or, where there are none, the tenth with the highest returns."""
    successes = np.array([episode.success for episode in data])
    return successes if successes.any() else data.returns >= np.percentile(data.returns, 90)


def jitter(data: Dataset) -> Float[np.ndarray, " episode"]:
    """How far each episode's actions move in a step, as a share of their widest range. Choices have none."""
    if data[0].actions.ndim == 1:
        return np.zeros(len(data))
    span = np.ptp(np.concatenate([episode.actions for episode in data]), axis=0).max() or 1.0
    # The median passes over the few large changes with which any move begins and ends.
    moves = (np.abs(np.diff(episode.actions, axis=0)) / span for episode in data)
    return np.array([np.median(move.mean(1)) if len(move) else 0.0 for move in moves])


def step_chances(data: Dataset, best: Bool[np.ndarray, " episode"], config: Config) -> Float[np.ndarray, " episode"]:
    """The chance of drawing each of an episode's steps. The best episodes share `emphasis` of all draws."""
    lengths, shares = np.array([len(episode) for episode in data]), 1.0 * best
    if config.ranked:
        shares *= np.searchsorted(np.sort(data.returns[best]), data.returns, side="right")
    if config.steady:
        shares /= 1 + (jitter(data) / JITTER) ** 4
    return (1 - config.emphasis) / lengths.sum() + config.emphasis * shares / ((shares.sum() or 1) * lengths) + 1e-30
