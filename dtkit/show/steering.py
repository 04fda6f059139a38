"""The target-return slider."""

import math
from collections.abc import Sequence

import ipywidgets
import numpy as np
from IPython.display import HTML, display

from dtkit.data.dataset import Dataset
from dtkit.evaluation import Result, evaluate, score
from dtkit.policy import Policy
from dtkit.rollouts import episode_seeds
from dtkit.show import markup, plots
from dtkit.show.scrubber import Scrubber

BINS = 60


def _outcome(policy: Policy, result: Result) -> str:
    if result.score_text:
        return f"Scored {result.score:.2f}"
    episode = result.episodes[0]
    if result.has_success:
        return "Succeeded" if episode.success else "Failed"
    return policy.spec.early_end if episode.terminated else "Ran to the end"


def typical_failure(policy: Policy) -> list[float]:
    """The median return of the failures, where the data has both outcomes."""
    failed = policy.returns[~policy.successes]
    return [float(np.median(failed))] if len(failed) and policy.successes.any() else []


def slider(policy: Policy, *, seed: int = 0, horizon: int | None = None, stops: int = 8) -> Scrubber:
    """Release the slider to roll out at that target. A report holds `stops` targets, and a few beyond them."""
    policy.spec.engine()
    least, most = policy.returns.min(), policy.returns.max()
    span = (most - least) or max(abs(most), 1)
    digits = 2 - math.floor(math.log10(span))  # so the track has 100 to 1,000 positions
    low, high = np.round([0 if 0 <= least < 0.2 * span else least - 0.1 * span, most + 0.1 * span], digits).tolist()

    def card(target: float, seed: int) -> str:
        result = evaluate(policy, target, 1, seed, horizon=horizon)
        rollout = result.episodes
        facts = {
            "Requested return": f"{target:.{max(digits, 1)}f}",
            "Achieved return": f"{rollout[0].total:.{max(digits, 1)}f}",
            "Outcome": _outcome(policy, result),
            "Steps": len(rollout[0]),
        }
        warning = "" if policy.covers(target) else "This target is outside the data: no episode has a return near it."
        return markup.part("card", video=markup.video(rollout), facts=facts, warning=warning)

    counts = np.sqrt(np.histogram(policy.returns, BINS, (low, high))[0])
    gap = 10 ** (2 - digits) * (1 if (high - low) * 10**digits > 300 else 0.5)
    ticks = [
        (100 * (tick - low) / (high - low), f"{tick:g}") for tick in np.arange(math.ceil(low / gap), high / gap) * gap
    ]
    title = f"Returns of the data's {len(policy.returns):,} episodes (bar height: square root of the count)"
    backdrop = markup.part("histogram", title=title, heights=(counts / counts.max()).round(3).tolist(), ticks=ticks)
    targets = np.round([*typical_failure(policy), *policy.targets(stops), (least + most) / 2, high], digits).tolist()
    value = round(policy.default_target, digits)
    control = ipywidgets.FloatSlider(value, min=low, max=high, step=10.0**-digits)
    seeds = ipywidgets.BoundedIntText(seed, min=0, max=2**31, description="Seed")
    return Scrubber("Target return", control, card, targets, backdrop, [seeds])


def side_by_side(policy: Policy, targets: Sequence[float], *, seed: int = 0, horizon: int | None = None) -> Dataset:
    """Show several targets from one start, in step, with the return left to earn. Returns their episodes."""
    results = score(policy, targets, episode_seeds("evaluation", seed, 1), horizon=horizon)
    rollouts = Dataset(tuple(result.episodes[0] for result in results), policy.spec, policy.rule)
    labels = [f"target {target:.4g}" for target in targets]
    display(HTML(markup.styled(markup.video(rollouts, range(len(rollouts)), labels=labels, max_frames=200))))
    display(plots.return_to_go(rollouts, targets))
    return rollouts
