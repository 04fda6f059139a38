"""What practice wraps around a finished policy: a small network that shifts each chunk, as far as the target says.

At a strength of 0 the transformer acts alone, asked for a low return. At 1 it is asked for its
own default, with the whole correction. Below 0 the correction plays backwards. The return at each strength is measured.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from dtkit.method.config import Config
from dtkit.method.heads import Noise
from dtkit.method.inputs import Chunks, Steps, last_step
from dtkit.policy import Policy

STRENGTHS = (-1, -0.75, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1)  # at which the return is measured
LEAST_RISE = 0.02  # from one of them to the next, as a share of the range that the transformer is asked for
WIDTH = 128

Inputs = Float[Tensor, "decision input"]  # what the model saw, thought and meant to do
PerEpisode = Float[Tensor, " episode"]


def small_network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, WIDTH),
        nn.LayerNorm(WIDTH),
        nn.SiLU(),
        nn.Linear(WIDTH, WIDTH),
        nn.LayerNorm(WIDTH),
        nn.SiLU(),
        nn.Linear(WIDTH, outputs),
    )


class Correction(nn.Module):
    deviation: Float[Tensor, ""]  # of the noise that it was learned from, which is the unit of its network's output
    low: Float[Tensor, ""]  # the transformer's target at a strength of 0
    span: Float[Tensor, ""]  # and how much more that is at 1
    returns: Float[Tensor, " strength"]
    strengths: Float[Tensor, " strength"]

    def __init__(self, config: Config, features: int, actions: int) -> None:
        super().__init__()
        self.size = config.width + features + actions
        self.is_linear = config.execute == 1
        if self.is_linear:
            self.network = nn.Sequential(nn.Linear(self.size, actions))
        else:
            self.network = small_network(self.size, actions)
        for weight in self.network[-1].parameters():
            nn.init.zeros_(weight)
        for name in ("deviation", "low", "span"):
            self.register_buffer(name, torch.zeros(()))
        self.register_buffer("returns", torch.zeros(len(STRENGTHS)))
        self.register_buffer("strengths", torch.tensor(STRENGTHS), persistent=False)

    def forward(self, inputs: Inputs, strength: PerEpisode) -> Float[Tensor, "episode action"]:
        return self.deviation * strength[:, None] * self.network(inputs)

    def begin(self, deviation: float, low: float, default: float) -> None:
        """Until its returns are measured, the transformer is asked for each target as it is."""
        span = max(default - low, 1e-3 * max(abs(default), 1))  # every success may earn the same
        self.deviation.fill_(deviation)
        self.low.fill_(default - span)
        self.span.fill_(span)
        self.returns.copy_(default + span * (self.strengths - 1))

    def calibrate(self, measured: Float[np.ndarray, "strength episode"]) -> None:
        """Where more strength did not earn more, the stronger setting keeps its return."""
        is_sparse = len(np.unique(measured)) <= 2  # then a median would hide how often it wins
        returns = measured.mean(1) if is_sparse else np.median(measured, 1)
        rise = LEAST_RISE * float(self.span) * np.arange(len(returns))
        rising = np.minimum.accumulate((returns - rise)[::-1])[::-1] + rise
        self.returns.copy_(torch.from_numpy(rising))

    def strength_for(self, targets: PerEpisode) -> tuple[PerEpisode, PerEpisode]:
        """What to ask of the transformer for each target, and the correction's strength."""
        below, above = self.returns[:-1], self.returns[1:]
        # From the top down, so that the default target has full strength even where two returns round alike.
        short = ((above - targets[:, None]) / (above - below).clamp(min=1e-9)).clamp(0, 1)
        strength = STRENGTHS[-1] - short @ (self.strengths[1:] - self.strengths[:-1])
        below_them_all = (targets - self.returns[0]).clamp(max=0)
        return self.low + strength * self.span + below_them_all, strength

    @property
    def reach(self) -> tuple[float, float]:
        """From the data's low returns to what the whole correction earns."""
        return min(float(self.low), float(self.returns[STRENGTHS.index(0)])), float(self.returns[-1])


@dataclass(eq=False, repr=False, kw_only=True)
class PractisedPolicy(Policy):
    correction: Correction

    @classmethod
    def around(cls, policy: Policy) -> Self:
        """With a correction that changes nothing yet."""
        model = policy.model
        correction = Correction(model.config, model.inputs.size, model.problem.actions).to(model.device)
        return cls(**vars(policy), correction=correction)

    @property
    def default_target(self) -> float:
        return self.correction.reach[1]

    @property
    def target_range(self) -> tuple[float, float]:
        return self.correction.reach

    def covers(self, target: float) -> bool:
        low, high = self.target_range
        return low <= target <= high + 0.05 * (high - low) or super().covers(target)

    def uncorrected(
        self, window: Steps, targets: PerEpisode, noise: Noise | None, temperature: float
    ) -> tuple[Chunks, Inputs, PerEpisode]:
        """The transformer's chunks, what the correction reads, and its strength."""
        asked, strength = self.correction.strength_for(targets)
        window = window._replace(return_to_go=window.return_to_go + (asked - targets)[:, None])
        hidden, chunks = self.model.predict(window, noise, temperature)
        states = last_step(self.model.states(window), window)[:, 0].clamp(-5, 5)
        return chunks, torch.cat([hidden, states, chunks[:, : self.config.execute].mean(1)], 1), strength

    def plan(self, window: Steps, targets: PerEpisode, noise: Noise | None, temperature: float) -> Chunks:
        chunks, inputs, strength = self.uncorrected(window, targets, noise, temperature)
        shifted = chunks + self.correction(inputs, strength)[:, None]
        return self.model.actions(shifted, window)
