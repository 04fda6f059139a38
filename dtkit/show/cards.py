"""What a slider shows at one value. These run in its worker."""

import base64
from collections.abc import Mapping

from dtkit.data.dataset import Dataset
from dtkit.data.rollouts import episode_seeds
from dtkit.policy import Policy
from dtkit.run.results import Result, score
from dtkit.show.backlog import Card
from dtkit.show.video import clip
from dtkit.support.errors import NoVideo

STARTS = 8  # in a spread


def _with_video(episode: Dataset, facts: Mapping[str, object]) -> Card:
    card: Card = {"facts": [[name, str(value)] for name, value in facts.items()]}
    try:
        mp4 = clip(episode, max_frames=episode.spec.task.video.clip_frames).mp4
    except NoVideo as reason:
        return card | {"fault": str(reason)}
    return card | {"video": base64.b64encode(mp4).decode()}


def _outcome(result: Result) -> str:
    if result.score_text:
        return f"Scored {result.score:.2f}"
    episode = result.episodes[0]
    if result.has_success:
        return "Succeeded" if episode.success else "Failed"
    return next(iter(result.episodes.spec.task.stages(episode))) if episode.terminated else "Ran to the end"


def warning(policy: Policy, target: float) -> str:
    return "" if policy.covers(target) else "This target is outside the data: no episode has a return near it."


def rollout(policy: Policy, target: float, seed: int, horizon: int | None, digits: int) -> Card:
    (result,) = score(policy, [target], episode_seeds("evaluation", seed, 1), horizon=horizon)
    facts = {
        "Requested": f"{target:.{digits}f}",
        "Achieved": f"{result.mean_return:.{digits}f}",
        "Outcome": _outcome(result),
        "Steps": len(result.episodes[0]),
    }
    return _with_video(result.episodes, facts) | {"warning": warning(policy, target)}


def spread(policy: Policy, target: float, seed: int, horizon: int | None, digits: int) -> Card:
    """From other starts than the clip's."""
    (result,) = score(policy, [target], episode_seeds("evaluation", seed, 1 + STARTS)[1:], horizon=horizon, workers=1)
    successes = [episode.success for episode in result.episodes]
    text = f"From {STARTS} other starts, asking for {target:.{digits}f} earns "
    text += f"{result.returns.min():.{digits}f} to {result.returns.max():.{digits}f}"
    text += f", and {sum(successes)} succeed." if result.has_success else "."
    failed = [result.has_success and not result.score_text and not success for success in successes]
    return {"returns": result.returns.tolist(), "failed": failed, "text": text}


def recording(episode: Dataset, index: int, has_success: bool) -> Card:
    facts = {
        "Episode": f"{index} ({episode[0].quality})",
        "Return": f"{episode[0].total:.1f}",
        "Outcome": _outcome(Result(0, episode, has_success)),
        "Steps": len(episode[0]),
    }
    return _with_video(episode, facts)
