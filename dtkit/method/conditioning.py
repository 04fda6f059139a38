"""How the return to go R, at step t, enters the model.

return       R, standardised, as the published Decision Transformers have it.
pace         R with the clock taken out, so that it means the same at any step.
             With a goal, it is -log(1 + shortfall / unit), where shortfall = best - (R + step_cost t).
             Without one, it is R / (horizon - t), the reward needed a step.
capped-pace  The pace, held under the highest that the data shows from this state.
advantage    The pace less the median pace from this state, held within the range that the data shows there.
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from dtkit.episodes import Episode
from dtkit.method.config import Config
from dtkit.method.features import Standardise
from dtkit.method.shape import Shape
from dtkit.method.windows import Steps

Pace = Float[Tensor, " *steps"]

# The quantiles of the pace that the model learns for each state.
QUANTILES = {"return": (), "pace": (), "capped-pace": (0.96,), "advantage": (0.03, 0.5, 0.85)}
GAIN = 1.5  # on the advantage in a rollout, so that a lag is made up before the end
ADVANTAGE_SCALE = 2.5  # to a deviation of about 1


def _threshold(won: Float[np.ndarray, " step"], lost: Float[np.ndarray, " other"]) -> float:
    """The return to go that parts successes from failures. There is none under a rule that mixes them up."""
    if len(lost) == 0 or np.percentile(lost, 99) >= np.median(won):
        return -np.inf
    return float(np.percentile(lost, 99) + np.percentile(won, 1)) / 2


class Conditioning(nn.Module):
    step_cost: Tensor  # how much the last reward falls for each step's delay: 1 under Equation 1, else mostly 0
    best: Tensor
    unit: Tensor
    threshold: Tensor

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__()
        self.config = config
        self.shape = shape
        self.uses_pace = config.use_return and config.condition != "return"
        self.size = 2 if self.uses_pace else 1
        self.quantiles = QUANTILES[config.condition] if self.uses_pace else ()
        self.return_scale = Standardise()
        self.pace_scale = Standardise()
        for name in ("step_cost", "best", "unit", "threshold"):
            self.register_buffer(name, torch.zeros(()))

    def fit(self, steps: Steps, episodes: Sequence[Episode]) -> None:
        lengths = np.array([len(episode) for episode in episodes])
        won = np.array([episode.success for episode in episodes])
        if not won.any():
            won[:] = True
        if len(set(lengths[won])) > 1:
            last_rewards = np.array([episode.rewards[-1] for episode in episodes])
            self.step_cost.fill_(max(0.0, -np.polyfit(lengths[won], last_rewards[won], 1)[0]))
        winning = torch.as_tensor(np.repeat(won, lengths), device=steps.time.device)
        timeless = steps.return_to_go + self.step_cost * steps.time
        self.best.copy_(timeless.max())
        self.unit.copy_((self.best - timeless[winning].median()).clamp(min=1e-6) / 4)
        to_go = steps.return_to_go
        self.threshold.fill_(_threshold(to_go[winning].cpu().numpy(), to_go[~winning].cpu().numpy()))
        self.return_scale.fit(to_go)
        self.pace_scale.fit(self._raw_pace(steps, 1.0)[winning])

    def _shortfall(self, steps: Steps) -> Float[Tensor, " *steps"]:
        return self.best - steps.return_to_go - self.step_cost * steps.time

    def _raw_pace(self, steps: Steps, speed: Tensor | float) -> Pace:
        if not self.shape.ends_at_goal:
            return steps.return_to_go / (self.shape.horizon - steps.time).clamp(min=1)
        shortfall = self._shortfall(steps).clamp(min=0) / speed  # twice the speed loses half as much
        return -torch.log1p(shortfall / self.unit)

    def pace(self, steps: Steps, speed: Tensor | float = 1.0) -> Pace:
        return self.pace_scale(self._raw_pace(steps, speed)).clamp(-4, 4)

    def aims_to_succeed(self, steps: Steps) -> Bool[Tensor, " *steps"]:
        return steps.return_to_go >= self.threshold

    def within_reach(self, steps: Steps, pace: Pace, quantiles: Float[Tensor, "*steps quantile"]) -> Pace:
        """For rollouts. Asked for a pace that the data never shows from a state, a model skips ahead or stalls."""
        if self.config.condition == "capped-pace":
            return torch.minimum(pace, quantiles[..., 0])
        low, median, high = quantiles.unbind(-1)
        held = (median + GAIN * (pace - median)).clamp(low, high)
        is_lost = self._shortfall(steps) < 0  # once the target cannot be met, haste only costs precision
        return torch.where(is_lost, median, held)

    def forward(self, steps: Steps, pace: Pace, quantiles: Tensor | None) -> Float[Tensor, "*steps size"]:
        if not self.uses_pace:
            return self.return_scale(steps.return_to_go)[..., None] * self.config.use_return
        aims = self.aims_to_succeed(steps)
        if self.config.condition == "advantage":
            assert quantiles is not None
            pace = ADVANTAGE_SCALE * (pace - quantiles[..., 1].detach()) * aims
        return torch.stack([aims * 2.0 - 1, pace], -1)

    def quantile_loss(self, pace: Pace, quantiles: Float[Tensor, "*steps quantile"]) -> Float[Tensor, " *steps"]:
        """The pinball loss of quantile regression."""
        errors = (pace[..., None] - quantiles).unbind(-1)
        losses = [error * (level - 1.0 * (error < 0)) for level, error in zip(self.quantiles, errors, strict=True)]
        return torch.stack(losses).sum(0)
