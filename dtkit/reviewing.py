"""`review`: which episodes look bad, and why. Each is measured in a few ways, and compared with the others."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import ndimage

from dtkit.data import progress
from dtkit.data.dataset import Dataset
from dtkit.data.filming import filmed
from dtkit.data.progress import Curve
from dtkit.records.columns import ACTION
from dtkit.records.episodes import Rows, stretches
from dtkit.support.errors import DtkitError

WORTH_SAYING = 3.5  # robust deviations from the usual
RIDGE = 0.01
LOST, UNDONE = 0.04, 0.05  # the shares of the task that count as one deviation
STILL = 0.1  # of the usual motion in a step


class Finding(NamedTuple):
    size: float
    words: str


def _longest(flags: np.ndarray) -> tuple[int, int]:
    return max(stretches(flags), key=lambda stretch: stretch[1] - stretch[0], default=(0, 0))


def _unusual(values: np.ndarray, least: float) -> np.ndarray:
    """In robust deviations across episodes. `least` keeps a trifle from standing out where all the others agree."""
    centred = values - np.median(values, 0)
    return centred / np.maximum(1.48 * np.median(np.abs(centred), 0), least)


def _stalls(motions: Sequence[Curve], usual: float) -> list[Finding]:
    found = [_longest(motion < STILL) for motion in motions]
    sizes = _unusual(np.array([stop - start for start, stop in found]) / usual, 0.03)
    return [
        Finding(size, f"stalls from step {start} to {stop}") for size, (start, stop) in zip(sizes, found, strict=True)
    ]


def _backwards(curves: Sequence[Curve]) -> list[Finding]:
    losses = [np.maximum.accumulate(curve) - curve for curve in curves]
    sizes = _unusual(np.array([loss.max() for loss in losses]), LOST)
    words = (f"goes backwards by {loss.max():.0%} of the task, up to step {loss.argmax()}" for loss in losses)
    return list(map(Finding, sizes, words))


def _early_ends(curves: Sequence[Curve], is_good: np.ndarray) -> list[Finding]:
    reached = np.array([curve.max() for curve in curves])
    sizes = (np.median(reached[is_good]) - reached) / UNDONE
    return list(map(Finding, sizes, (f"ends early, {each:.0%} of the way through the task" for each in reached)))


def _worst_columns(sizes: Float[np.ndarray, "episode column"], words: Callable[[int, int], str]) -> list[Finding]:
    return [Finding(row.max(), words(episode, int(row.argmax()))) for episode, row in enumerate(sizes)]


def _shaking(signals: Sequence[Rows], names: Sequence[str], window: int) -> list[Finding]:
    """The worst stretch of each column's third difference. A median passes over the steps of a switch."""
    spread = np.concatenate(signals).std(0) + 1e-12
    levels = []
    for values in signals:
        jerk = np.abs(np.diff(values, 3, axis=0, prepend=values[:1].repeat(3, 0))) / spread
        pieces = np.array_split(jerk, max(1, len(jerk) // window))
        levels.append(np.max([np.median(piece, 0) for piece in pieces], 0))
    sizes = _unusual(np.log(np.array(levels) + 0.02), 0.25)
    return _worst_columns(sizes, lambda episode, column: f"shakes, most of all in {names[column]}")


def _frozen(signals: Sequence[Rows], names: Sequence[str], usual: float) -> list[Finding]:
    """A named column repeats a reading exactly, while a regression on the other columns says that it should move."""
    every = np.concatenate(signals)
    centre, spread = every.mean(0), every.std(0) + 1e-12
    scaled = (every - centre) / spread
    precision = np.linalg.inv(scaled.T @ scaled / len(scaled) + RIDGE * np.eye(len(centre)))
    from_others = np.eye(len(centre)) - precision / precision.diagonal()

    # A joint may rest against its end stop, which many episodes reach.
    low = np.percentile([each.min(0) for each in signals], 10, 0)
    high = np.percentile([each.max(0) for each in signals], 90, 0)

    def worst(values: Curve, expected: Curve, moving: Curve) -> tuple[float, int, int]:
        starts = np.flatnonzero(np.diff(values, prepend=np.nan))
        moves = np.maximum.reduceat(expected, starts) - np.minimum.reduceat(expected, starts)
        sizes = (moves + 0.3) * np.add.reduceat(moving, starts) / usual
        return sizes.max(), starts[sizes.argmax()], np.append(starts, len(values))[sizes.argmax() + 1]

    found = []
    for each in signals:
        is_stalled = np.abs(np.diff(each, axis=0, prepend=each[:1]) / spread).max(1, keepdims=True) < 0.01
        is_stopped = np.minimum(np.abs(each - low), np.abs(each - high)) < 0.1 * spread
        expected = each / spread @ from_others
        found.append(list(map(worst, each.T[: len(names)], expected.T, 1.0 * ~(is_stalled | is_stopped).T)))
    sizes = _unusual(np.array(found)[..., 0], 0.025)

    def words(episode: int, column: int) -> str:
        return "has a frozen sensor: {} from step {} to {}".format(names[column], *found[episode][column][1:])

    return _worst_columns(sizes, words)


def review(data: Dataset) -> pd.DataFrame:
    """A row an episode: its `chance` of success, `doubt`, `reasons` in words, and `progress` at each step."""
    if not isinstance(data, Dataset):
        raise DtkitError(f"review() takes a Dataset, from load() or Dataset.from_arrays(), not {data!r:.80}.")
    episodes = filmed(data, data.spec)
    estimate = progress.estimate(episodes)
    usual = float(np.median([len(episode) for episode in episodes]))
    window = progress.smoothing_window(episodes)
    curves = [ndimage.uniform_filter1d(curve, window, mode="nearest") for curve in estimate.curves]
    motions = [progress.motion(features, window) for features in estimate.features]
    unit = np.concatenate([[1e-9], *motions]).mean()

    sensors = data.spec.names(episodes[0].observations.shape[1])
    commands = [f"the command {name}" for name in data.column_names[ACTION]]
    signals = [np.column_stack([each.observations, each.actions]).astype(float) for each in episodes]
    cameras = [seen[:, len(sensors) :: progress.COMPONENTS] for seen in estimate.features]
    names = [*data.spec.cameras[: cameras[0].shape[1]], *sensors]
    findings = [
        _stalls([motion / unit for motion in motions], usual),
        _backwards(curves),
        _early_ends(curves, progress.good_episodes(episodes)),
        _shaking(signals, sensors + commands, 4 * window + 4),
        _frozen(list(map(np.hstack, zip(cameras, signals, strict=True))), names, usual),
    ]
    ranked = [sorted(each, reverse=True) for each in zip(*findings, strict=True)]
    return pd.DataFrame(
        {
            "name": [episode.name for episode in episodes],
            "chance": estimate.chances,
            "doubt": [max(each[0].size, 0) for each in ranked],
            "reasons": ["; ".join(words for size, words in each if size > WORTH_SAYING) for each in ranked],
            "progress": pd.Series([curve.round(2) for curve in curves], dtype=object),
        }
    )
