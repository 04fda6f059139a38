"""Which episodes training samples, and how often."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from dtkit.method.config import Config
from dtkit.method.problem import Problem
from dtkit.records.episodes import Episode
from dtkit.support.errors import DtkitError

Weights = Float[np.ndarray, " episode"]

# The jitter that halves an episode's weight. In robomimic's data, people have 0.02 or less and machines 0.3.
JITTER = 0.05
# Episodes to share the emphasis. Fewer would be learned by heart, so others make up the number: shaky ones first.
ENOUGH = 50


class Split(NamedTuple):
    episodes: list[Episode]
    probabilities: Weights  # of sampling each of an episode's steps


def best_episodes(episodes: Sequence[Episode], problem: Problem) -> Bool[np.ndarray, " episode"]:
    """The successes. Where there are none, all that make for a goal, or else the tenth with the highest returns."""
    successes = np.array([episode.success for episode in episodes])
    if successes.any():
        return successes
    returns = np.array([episode.total for episode in episodes])
    return returns >= np.percentile(returns, 0 if problem.ends_at_goal else 90)


def jitter(episodes: Sequence[Episode]) -> Weights:
    """How far each episode's actions move in a step, as a share of their widest range. Choices have none."""
    if episodes[0].actions.ndim == 1:
        return np.zeros(len(episodes))
    span = np.ptp(np.concatenate([episode.actions for episode in episodes]), axis=0).max() or 1.0
    # The median passes over the few large changes with which any move begins and ends.
    moves = (np.abs(np.diff(episode.actions, axis=0)) / span for episode in episodes)
    return np.array([np.median(move.mean(1)) if len(move) else 0.0 for move in moves])


def episode_weights(episodes: Sequence[Episode], config: Config, problem: Problem) -> Weights:
    """Up to 1 for each of the best episodes, and 0 for the others."""
    best = 1.0 * best_episodes(episodes, problem)
    if not config.prefer_smooth:
        return best
    weights = best / (1 + (jitter(episodes) / JITTER) ** 4)
    lacking = max(ENOUGH - weights.sum(), 0)
    withheld = best - weights
    return weights + withheld * lacking / max(withheld.sum(), lacking, 1e-9)


def step_probabilities(episodes: Sequence[Episode], weights: Weights, config: Config) -> Weights:
    """Up to `emphasis` of all samples are shared out by weight, and the rest evenly over the steps."""
    lengths = np.array([len(episode) for episode in episodes])
    shares = config.emphasis * weights / max(weights.sum(), ENOUGH)
    return (1 - shares.sum()) / lengths.sum() + shares / lengths + 1e-30


def split(episodes: Sequence[Episode], config: Config, problem: Problem) -> tuple[Split, Split]:
    """Training and held-out episodes, whole, since neighbouring steps are nearly the same."""
    episodes = sorted((episode for episode in episodes if not episode.marked("bad").all()), key=Episode.sort_key)
    if not episodes:
        raise DtkitError("Every step of the data is labelled bad, so there is nothing to learn from.")
    weights = episode_weights(episodes, config, problem)
    usable = np.flatnonzero((weights > 0) | (config.episodes == "all"))
    held_out, kept = np.split(np.random.default_rng(0).permutation(usable), [int(config.holdout * len(usable))])

    def part(indices: np.ndarray) -> Split:
        chosen = [episodes[index] for index in indices]
        probabilities = step_probabilities(chosen, weights[indices], config) if chosen else np.zeros(0)
        return Split(chosen, probabilities)

    return part(kept), part(held_out)
