"""A policy's plans, drawn over a recorded episode. This is the slider's picture where there is no simulator."""

import base64

import numpy as np

from dtkit.data.dataset import Dataset
from dtkit.offline import action_names, buffer_of, motion, plans_along, unseen
from dtkit.policy import Policy
from dtkit.run.preparing import lessons_of
from dtkit.show import cards, markup
from dtkit.show.backlog import Card

JOINTS = 5
PLANS = 16
WIDTH, ROW = 760, 70  # pixels


def typical(policy: Policy, data: Dataset, turn: int) -> int:
    """A good episode that training did not see, as far as there is one."""
    merit = [
        (each.success or not each.is_labelled, is_new) for each, is_new in zip(data, unseen(policy, data), strict=True)
    ]
    best = max(merit)
    places = [place for place in np.argsort(data.returns).tolist() if merit[place] == best]
    return places[(len(places) // 2 + turn) % len(places)]


def card(policy: Policy, one: Dataset, target: float, digits: int) -> Card:
    (episode,) = lessons_of(one, policy.model)
    buffer, chunk = buffer_of(policy, [episode]), policy.config.chunk
    starts = np.arange(0, len(episode), max(chunk, len(episode) // PLANS))
    plans = plans_along(policy, buffer, starts, target, chunk)
    recorded = buffer.actions.cpu().numpy()
    ranges = (policy.model.inputs.high - policy.model.inputs.low).cpu().numpy().clip(min=1e-9)
    liveliest = np.sort(np.argsort(-recorded.std(0) / ranges)[:JOINTS])

    def points(first: int, values: np.ndarray, column: int) -> str:
        low, span = recorded[:, column].min(), np.ptp(recorded[:, column]) or 1
        xs = WIDTH * (first + np.arange(len(values))) / len(episode)
        ys = ROW * (0.9 - 0.65 * (values[:, column] - low) / span)
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))

    rows = [
        {
            "name": action_names(policy.spec, policy.model.problem)[column],
            "recorded": points(0, recorded, column),
            "plans": [points(start, plan, column) for start, plan in zip(starts, plans.planned, strict=True)],
        }
        for column in liveliest
    ]
    picture = markup.part("plans", rows=rows, width=WIDTH, height=ROW).strip()
    kind = "which training did not see" if unseen(policy, one)[0] else "which it may have been trained on"
    pauses = " Its pauses are left out." * (len(episode) < len(one[0]))
    return {
        "picture": base64.b64encode(picture.encode()).decode(),
        "text": f"Grey is what was done over {len(episode)} steps of {episode.name}, {kind}.{pauses} "
        "Each green line is what the policy would do from there. No robot has tried these plans.",
        "facts": [["Requested", f"{target:.{digits}f}"], ["Planned motion", f"{motion(plans):.0%} of the recorded"]],
        "warning": cards.warning(policy, target),
    }
