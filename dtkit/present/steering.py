"""The target-return slider."""

import math
from collections.abc import Sequence

import ipywidgets
import numpy as np
from IPython.display import HTML, display

from dtkit.data.dataset import Dataset
from dtkit.experiments.evaluation import evaluate, score, spread_targets
from dtkit.learn.policy import Policy
from dtkit.present import markup, plots
from dtkit.present.scrubber import Scrubber
from dtkit.sim.envs import choose_engine
from dtkit.sim.rollout import episode_seeds

BINS = 60


def _outcome(policy: Policy, rollout: Dataset, horizon: int) -> str:
    if policy.has_success:
        return "Succeeded" if rollout[0].success else "Failed"
    return "Ran to the end" if len(rollout[0]) == horizon else "Fell" if policy.spec.is_walker else "Ended early"


def slider(policy: Policy, *, seed: int = 0, horizon: int | None = None, stops: int = 8) -> Scrubber:
    """Release the slider to roll out at that target. A report holds `stops` targets, and two outside the data."""
    choose_engine(policy.spec, None)
    least, most = policy.returns.min(), policy.returns.max()
    span = (most - least) or max(abs(most), 1)
    digits = 2 - math.floor(math.log10(span))  # so the track has 100 to 1,000 positions
    low, high = np.round([0 if 0 <= least < 0.2 * span else least - 0.1 * span, most + 0.1 * span], digits).tolist()

    def card(target: float, seed: int) -> str:
        rollout = evaluate(policy, target, 1, seed, horizon=horizon).episodes
        facts = {
            "Requested return": f"{target:.{max(digits, 1)}f}",
            "Achieved return": f"{rollout[0].total:.{max(digits, 1)}f}",
            "Outcome": _outcome(policy, rollout, horizon or policy.spec.horizon),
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
    targets = np.round([*spread_targets(policy, stops), (least + most) / 2, high], digits).tolist()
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
    display(plots.remaining(rollouts, targets))
    return rollouts
