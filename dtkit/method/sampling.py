"""Which episodes training samples, and how often."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from dtkit.episodes import Episode
from dtkit.method.config import Config

Weights = Float[np.ndarray, " episode"]

# The jitter that halves an episode's weight. In robomimic's data, people have 0.02 or less and machines 0.3.
JITTER = 0.05
ENOUGH = 50  # steady episodes. Fewer would be learned by heart, so shaky ones make up the number.


class Split(NamedTuple):
    episodes: list[Episode]
    probabilities: Weights  # of sampling each of an episode's steps


def _returns(episodes: Sequence[Episode]) -> Weights:
    return np.array([episode.total for episode in episodes])


def best_episodes(episodes: Sequence[Episode]) -> Bool[np.ndarray, " episode"]:
    """The successes or, where there are none, the tenth with the highest returns."""
    successes = np.array([episode.success for episode in episodes])
    returns = _returns(episodes)
    return successes if successes.any() else returns >= np.percentile(returns, 90)


def jitter(episodes: Sequence[Episode]) -> Weights:
    """How far each episode's actions move in a step, as a share of their widest range. Choices have none."""
    if episodes[0].actions.ndim == 1:
        return np.zeros(len(episodes))
    span = np.ptp(np.concatenate([episode.actions for episode in episodes]), axis=0).max() or 1.0
    # The median passes over the few large changes with which any move begins and ends.
    moves = (np.abs(np.diff(episode.actions, axis=0)) / span for episode in episodes)
    return np.array([np.median(move.mean(1)) if len(move) else 0.0 for move in moves])


def episode_weights(episodes: Sequence[Episode], config: Config) -> Weights:
    """Up to 1 for each of the best episodes, and 0 for the others."""
    best = 1.0 * best_episodes(episodes)
    if not config.steady:
        return best
    weights = best / (1 + (jitter(episodes) / JITTER) ** 4)
    lacking = max(ENOUGH - weights.sum(), 0)
    withheld = best - weights
    return weights + withheld * lacking / max(withheld.sum(), lacking, 1e-9)


def step_probabilities(episodes: Sequence[Episode], weights: Weights, config: Config) -> Weights:
    """`emphasis` of all samples are shared out by weight, and the rest evenly over the steps."""
    lengths = np.array([len(episode) for episode in episodes])
    if config.ranked:
        returns = _returns(episodes)
        weights = weights * np.searchsorted(np.sort(returns[weights > 0]), returns, side="right")
    even = 1 / lengths.sum()
    weighted = weights / (weights.sum() or 1) / lengths
    return (1 - config.emphasis) * even + config.emphasis * weighted + 1e-30


def split(episodes: Sequence[Episode], config: Config) -> tuple[Split, Split]:
    """Training and held-out episodes, whole, since neighbouring steps are nearly the same."""
    # Sorted, so that the order in which datasets were added changes nothing.
    episodes = sorted(episodes, key=lambda each: (each.total, each.observations[-1].tolist(), each.actions.tobytes()))
    weights = episode_weights(episodes, config)
    usable = np.flatnonzero((weights > 0) | (config.episodes == "all"))
    held_out, kept = np.split(np.random.default_rng(0).permutation(usable), [int(config.holdout * len(usable))])

    def part(indices: np.ndarray) -> Split:
        chosen = [episodes[index] for index in indices]
        return Split(chosen, step_probabilities(chosen, weights[indices], config) if chosen else np.zeros(0))

    return part(kept), part(held_out)
