"""How often training draws each episode."""

import numpy as np
from jaxtyping import Bool, Float

from dtkit.data.dataset import Dataset
from dtkit.learn.config import Config

# The jitter that halves an episode's chance. In robomimic's data, people have 0.02 or less and machines 0.3.
JITTER = 0.05
ENOUGH = 50  # steady episodes. Fewer would be learned by heart, so shaky ones make up the number.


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


def episode_worth(data: Dataset, config: Config) -> Float[np.ndarray, " episode"]:
    """Up to 1 for each of the best episodes, and 0 for the others."""
    best = best_episodes(data)
    if not config.steady:
        return 1.0 * best
    worth = best / (1 + (jitter(data) / JITTER) ** 4)
    lacking, withheld = max(ENOUGH - worth.sum(), 0), best - worth
    return worth + withheld * lacking / max(withheld.sum(), lacking, 1e-9)


def step_chances(data: Dataset, worth: Float[np.ndarray, " episode"], config: Config) -> Float[np.ndarray, " episode"]:
    """The chance of drawing each of an episode's steps. `emphasis` of all draws are shared out by worth."""
    lengths = np.array([len(episode) for episode in data])
    if config.ranked:
        worth = worth * np.searchsorted(np.sort(data.returns[worth > 0]), data.returns, side="right")
    return (1 - config.emphasis) / lengths.sum() + config.emphasis * worth / ((worth.sum() or 1) * lengths) + 1e-30
