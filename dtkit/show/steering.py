"""The target-return slider."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from IPython.display import display

from dtkit.data.dataset import Dataset, with_reward
from dtkit.data.rollouts import episode_seeds
from dtkit.offline import suited
from dtkit.policy import Policy
from dtkit.run.identity import behaviour_digest
from dtkit.run.results import check_policy, score
from dtkit.show import cards, markup, planned
from dtkit.show.backlog import Card, Job
from dtkit.show.figures import lines
from dtkit.show.scrubber import Scrubber
from dtkit.show.track import track_of_returns
from dtkit.support.errors import DtkitError, check_count
from dtkit.support.files import digest


def slider(
    policy: Policy, data: Dataset | None = None, *, seed: int = 0, horizon: int | None = None, stops: int = 9
) -> Scrubber:
    """Drag to choose a target. With `data`, its nearest episode can play beside. A report holds `stops` targets.

    Without a simulator, it draws the policy's plans over one of `data`'s episodes.
    """
    check_policy(policy)
    check_count("stops", stops, 2)
    if not policy.engines:
        if data is None:
            raise DtkitError("This policy has no simulator, so the slider draws its plans over a recording. Pass data.")
        data = suited(policy, data)
    if data is not None and not (isinstance(data, Dataset) and data.task == policy.task and len(data)):
        raise DtkitError(f"slider() takes a dataset of {policy.task} to show beside the policy, not {data!r}.")
    shown = None if data is None else with_reward(data, policy.rule)
    if shown is not None and shown.spec.task == policy.spec.task:
        # The policy's may hold a user's function that the data's lacks.
        shown = Dataset(shown, replace(shown.spec, task=policy.spec.task), policy.rule)
    frozen = policy.copy("cpu")  # training may go on meanwhile
    reached = np.append(policy.returns, policy.default_target)  # after practice it may lie beyond the data
    track = track_of_returns(reached, np.append(policy.successes, policy.successes.any()))

    def work(job: Job) -> Callable[[], Card]:
        if job.kind == "plan":
            assert shown is not None
            one = shown[[planned.typical(frozen, shown, job.seed)]]
            return partial(planned.card, frozen, one, job.value, max(track.digits, 0))
        if job.kind == "demonstration":
            assert shown is not None
            index = int(np.abs(shown.returns - job.value).argmin())
            return partial(cards.recording, shown[[index]], index, shown.has_success)
        make = cards.rollout if job.kind == "clip" else cards.spread
        return partial(make, frozen, job.value, job.seed, horizon, max(track.digits, 0))

    caption = f"Bars: the returns of the data's {len(policy.returns):,} episodes"
    if len(track.values) > 2:
        caption += ". The scale is stretched where they succeed"
    kinds = ["clip", "spread"] if shown is None else ["clip", "demonstration", "spread"]
    made_from = [behaviour_digest(policy, with_video=True), horizon, shown and shown.fingerprint]
    return Scrubber(
        track,
        round(policy.default_target, track.digits),
        track.grid(stops),
        work,
        kinds=kinds if policy.engines else ["plan"],
        seed=seed,
        folder=policy.run / "slider" / digest(made_from),
        label="Target return",
        caption=caption,
        second=min(track.grid(stops), key=lambda stop: abs(stop - policy.target_range[0])),
        histogram=track.histogram(policy.returns),
    )


def side_by_side(policy: Policy, targets: Sequence[float], *, seed: int = 0, horizon: int | None = None) -> Dataset:
    """Show several targets from one start, in step, with the return left to earn. Returns their episodes."""
    results = score(policy, targets, episode_seeds("evaluation", seed, 1), horizon=horizon)
    rollouts = Dataset((result.episodes[0] for result in results), policy.spec, policy.rule)
    labels = [f"target {target:.4g}" for target in targets]
    left = {
        label.capitalize(): target - np.append(0, episode.rewards.cumsum())
        for label, target, episode in zip(labels, targets, rollouts, strict=True)
    }
    display(markup.watch(rollouts, range(len(rollouts)), labels=labels), lines(left, "Step", "Return left to earn"))
    return rollouts
