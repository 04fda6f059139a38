"""How far along its task each step is, learned from the good episodes by their numbers and pictures.

A small network gives the chance that a step lies in each stage of the task. An arm that comes home looks like one
that sets out, so an episode's progress is the likeliest path through the stages from the first (Viterbi's algorithm).
Each of several networks leaves out a share of the episodes and judges only those, so no episode vouches for itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy import ndimage, special
from torch import Tensor, nn
from torch.nn import functional

from dtkit.records.episodes import Episode, Rows
from dtkit.records.films import thumbnails
from dtkit.support.devices import CPU, seeded
from dtkit.support.errors import DtkitError

FOLDS = 5
STEPS, BATCH, WIDTH = 400, 128, 96
NOISE = 0.15  # on standardised features
VELOCITY = 3  # its weight beside the features
STAGES = 24
BLUR = 0.04  # of the task: how far off a step's stage may be when it is taught
MOMENTS = 120  # on the path of a usual episode
DOUBT = 0.02  # added to each chance, since the network is often wrong for a while
NEARNESS = 12  # the weight of nearness to the good ends, beside the log odds that the networks give
NEAR_ENOUGH = 0.1  # of the task. Good episodes end in slightly different places.
ENOUGH_LABELS = 10  # the labeller shows the oddest episodes first, and a few of them must not define the task
SMOOTHING = 0.03  # of a usual episode
MOVES = {0: 0.0, 1: 0.3, 2: 2.0, -1: 3.0}  # stages from one moment to the next, and what each costs
LAST, EARLY = 0.97, 0.85  # the progress from which a good episode is done, and up to which it is not
COMPONENTS = 24  # of each camera's thumbnails
SAMPLES = 2000  # thumbnails that they are found from

Curve = Float[np.ndarray, " step"]


class Estimate(NamedTuple):
    features: list[Rows]  # standardised
    curves: list[Curve]  # from 0 at the start to 1 at the goal
    chances: Float[np.ndarray, " episode"]  # of success


def _camera_features(episodes: Sequence[Episode], camera: int) -> list[Rows]:
    """The main ways in which its pictures vary."""
    stride = 1 + sum(map(len, episodes)) // SAMPLES
    sample = np.concatenate([thumbnails(each.films[camera], range(0, len(each), stride)) for each in episodes])
    components = torch.pca_lowrank(torch.from_numpy(sample), min(COMPONENTS, len(sample)))[2].numpy()
    return [thumbnails(each.films[camera], range(len(each))) @ components for each in episodes]


def _features(episodes: Sequence[Episode], is_good: Bool[np.ndarray, " episode"]) -> list[Rows]:
    cameras = [_camera_features(episodes, camera) for camera in range(min(len(each.films) for each in episodes))]
    each = [np.hstack(parts) for parts in zip((episode.observations for episode in episodes), *cameras, strict=True)]
    good = [rows.astype(float) for rows, is_kept in zip(each, is_good, strict=True) if is_kept]
    centre, variance = np.concatenate(good).mean(0), np.concatenate(good).var(0)
    variance[variance <= 1e-12 * centre**2] = np.inf
    # A column that differs between episodes, and hardly within them, says little of progress.
    within = np.sqrt(np.mean([rows.var(0) for rows in good], 0) / variance)
    return [(within * ((rows - centre) / variance**0.5).clip(-6, 6)).astype(np.float32) for rows in each]


def _with_velocity(features: Rows, window: int) -> Rows:
    earlier = features[(np.arange(len(features)) - window).clip(min=0)]
    return np.hstack([features, VELOCITY * (features - earlier)])


def smoothing_window(episodes: Sequence[Episode]) -> int:
    return max(1, round(SMOOTHING * np.median([len(episode) for episode in episodes])))


def motion(features: Rows, window: int) -> Curve:
    """The distance from each step to the next, without a sensor's jitter."""
    smooth = ndimage.uniform_filter1d(features, window, 0, mode="nearest")
    return np.linalg.norm(np.diff(smooth, axis=0), axis=1)


def _travel(features: Rows, window: int) -> Curve:
    """The distance so far. A rush counts as no more than a usual step."""
    steps = np.append(0.0, motion(features, window))
    return np.cumsum(steps.clip(max=steps.mean()) + 1e-9)


def _goal_step(episode: Episode) -> int:
    return int(episode.successes.argmax()) if episode.success else len(episode) - 1


def _share(travel: Curve, episode: Episode) -> Curve:
    """What the networks learn from a good episode. It stands still in a pause, and is 1 from a success on."""
    return (travel / travel[_goal_step(episode)]).clip(max=1)


class Networks(nn.Module):
    """One for each fold, as one batched product."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        sizes = [(inputs, WIDTH), (WIDTH, WIDTH), (WIDTH, STAGES + 1)]
        self.weights = nn.ParameterList(torch.randn(FOLDS, *size) / max(size[0], 1) ** 0.5 for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(FOLDS, 1, size[1]) for size in sizes)

    def forward(self, values: Float[Tensor, "*fold step input"], folds: slice = slice(None)) -> Tensor:
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = (functional.gelu(values) if layer else values) @ weight[folds] + bias[folds]
        return values


def _draws(is_wanted: Bool[np.ndarray, " step"], folds: np.ndarray, count: int) -> Tensor:
    """Steps for each batch of each fold's network. One that would have none may see its own."""
    draws = []
    for fold in range(FOLDS):
        allowed = next(each for each in (is_wanted & (folds != fold), is_wanted, folds >= 0) if each.any())
        places = torch.from_numpy(np.flatnonzero(allowed))
        draws.append(places[torch.randint(len(places), (STEPS, count))])
    return torch.stack(draws, 1)


def _fitted(inputs: Tensor, shares: Curve, is_good: np.ndarray, is_failure: np.ndarray, folds: np.ndarray) -> Networks:
    networks = Networks(inputs.shape[1])
    targets, stages = torch.from_numpy(shares).float(), torch.linspace(0, 1, STAGES)
    optimiser = torch.optim.AdamW(networks.parameters(), 5e-3, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    is_done = is_good & (shares >= LAST)
    is_undone = is_failure | (is_good & (shares < EARLY))
    groups = (is_good, BATCH), (is_done, BATCH // 4), (is_undone, BATCH // 2)
    for places in torch.cat([_draws(is_wanted, folds, count) for is_wanted, count in groups], -1):
        seen = inputs[places]
        along, done, undone = networks(seen + NOISE * torch.randn_like(seen)).split([size for _, size in groups], 1)
        wanted = (-0.5 * ((targets[places[:, :BATCH], None] - stages) / BLUR) ** 2).softmax(-1)
        loss = -(wanted * along[..., :STAGES].log_softmax(-1)).sum(-1).mean()
        loss = loss + functional.softplus(-done[..., STAGES]).mean() + functional.softplus(undone[..., STAGES]).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return networks


def _likeliest_path(logits: Float[np.ndarray, "step stage"], moments: Curve) -> Curve:
    """`moments` counts them by the way travelled, so that a long pause is no more evidence than a short one."""
    starts = np.unique(moments.astype(int), return_index=True)[1]
    chances = np.add.reduceat(special.softmax(logits, 1), starts) / np.diff(starts, append=len(logits))[:, None]
    stages = np.arange(STAGES)
    moves = sum(np.exp(-cost) * (stages[:, None] - stages == move) for move, cost in MOVES.items())
    moves = np.log(moves + 1e-300)  # to each stage, from each
    totals, origins = -1.0 * stages, []
    for likelihood in np.log(chances + DOUBT):
        options = totals + moves
        origins.append(options.argmax(1))
        totals = options.max(1) + likelihood
    path = [totals.argmax()]
    for origin in origins[:0:-1]:
        path.append(origin[path[-1]])
    return np.interp(np.arange(len(logits)), starts, path[::-1]) / (STAGES - 1)


def _distances(features: Sequence[Rows], episodes: Sequence[Episode], is_good: np.ndarray) -> Curve:
    """How near each episode comes to where the other good ones end, as the log of a ratio to what is usual."""
    ends = [each[_goal_step(episode)] for each, episode in zip(features, episodes, strict=True)]
    ends, count = np.array(ends, float) * is_good[:, None], is_good.sum()
    total, squares = ends.sum(0), np.square(ends).sum(0)
    distances = []
    for each, end, others in zip(features, ends, np.maximum(count - is_good, 1), strict=True):
        centre = (total - end) / others
        spread = np.sqrt(((squares - end**2) / others - centre**2).clip(min=0)) + 0.05
        distances.append(np.log(np.linalg.norm((each - centre) / spread, axis=1).min() + 1e-3))
    return np.array(distances) - np.percentile(np.array(distances)[is_good], 90)


def good_episodes(episodes: Sequence[Episode]) -> Bool[np.ndarray, " episode"]:
    """The successes or, until enough are judged, all that are not known to have failed."""
    successes = np.array([episode.success for episode in episodes])
    is_judged = np.array([episode.is_labelled for episode in episodes])
    is_enough = successes.sum() > 1 and is_judged.sum() >= ENOUGH_LABELS
    return next(each for each in (successes * is_enough, successes | ~is_judged, is_judged) if each.any())


def rewards(episodes: Sequence[Episode]) -> list[Curve]:
    """Each step's progress. The last step also pays for what was left undone, or giving up early would earn most."""
    curves, is_good = estimate(episodes).curves, good_episodes(episodes)
    reached = np.array([curve.max() for curve in curves])
    undone = (np.median(reached[is_good]) - reached - NEAR_ENOUGH).clip(min=0)
    usual = np.median([len(episode) for episode in episodes])
    for episode, curve, share in zip(episodes, curves, undone, strict=True):
        curve[-1] -= 2 * usual * (1 - episode.success if episode.is_labelled else share)
    return curves


def estimate(episodes: Sequence[Episode]) -> Estimate:
    if not episodes:
        raise DtkitError("There are no episodes to learn the task's progress from. Check the filter.")
    is_good, lengths = good_episodes(episodes), np.array([len(episode) for episode in episodes])
    is_failure = ~is_good & [episode.is_labelled for episode in episodes]
    order = np.argsort(is_good + 2 * is_failure, kind="stable")  # so that each fold gets its share of each kind
    folds = np.argsort(order) % FOLDS
    window = smoothing_window(episodes)
    is_sound = ~np.concatenate([episode.marked("bad") for episode in episodes])
    with seeded(CPU, 0), torch.enable_grad():
        features = _features(episodes, is_good)
        inputs = [torch.from_numpy(_with_velocity(each, window)) for each in features]
        travels = [_travel(each, window) for each in features]
        shares = np.concatenate(list(map(_share, travels, episodes)))
        kinds = is_good.repeat(lengths) & is_sound, is_failure.repeat(lengths), folds.repeat(lengths)
        networks = _fitted(torch.cat(inputs), shares, *kinds).requires_grad_(False)
    is_taught = is_good | is_failure
    judges = [slice(fold, fold + 1) if taught else slice(None) for fold, taught in zip(folds, is_taught, strict=True)]
    outputs = [networks(each, judge).mean(0).numpy() for each, judge in zip(inputs, judges, strict=True)]
    moment = np.median(np.array([travel[-1] for travel in travels])[is_good]) / MOMENTS
    curves = [_likeliest_path(each[:, :STAGES], travel / moment) for each, travel in zip(outputs, travels, strict=True)]
    odds = np.array([each[:, STAGES].max() for each in outputs]) - NEARNESS * _distances(features, episodes, is_good)
    return Estimate(features, curves, special.expit(odds))
