"""Transforms that suit any column. Their statistics are buffers, so checkpoints carry them."""

import torch
from jaxtyping import Float
from torch import Tensor, nn


class Standardise(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, *size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))

    def _set(self, centre: Tensor, spread: Tensor) -> None:
        varies = spread > 1e-6 * centre.abs()  # by more than rounding, in any units
        self.centre.copy_(centre)
        self.spread.copy_(torch.where(varies, spread, centre.abs().clamp(min=1)))

    def fit(self, values: Float[Tensor, "step ..."]) -> None:
        self._set(values.mean(0), values.std(0, correction=0))

    def fit_range(self, values: Float[Tensor, "step ..."]) -> None:
        """So that they span -1 to 1."""
        low, high = values.aminmax(dim=0)
        self._set((high + low) / 2, (high - low) / 2)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.centre) / self.spread

    def invert(self, values: Tensor) -> Tensor:
        return values * self.spread + self.centre


class Ranks(nn.Module):
    """A quantile transform of standardised values. It magnifies the places where the data spends its time."""

    LIMIT = 4  # deviations either side of the mean
    BINS = 256
    SMOOTHING = 0.04  # so that an object at rest does not magnify its own jitter without bound
    cdf: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("cdf", torch.zeros(self.BINS + 1, size))

    def fit(self, values: Float[Tensor, "step size"]) -> None:
        edges = torch.linspace(-self.LIMIT, self.LIMIT, self.BINS + 1).tolist()
        cdf = torch.stack([torch.sigmoid((edge - values) / self.SMOOTHING).mean(0) for edge in edges])
        self.cdf.copy_((cdf - 0.5) * 12**0.5)  # a uniform's deviation becomes 1

    def forward(self, values: Float[Tensor, "*steps size"]) -> Float[Tensor, "*steps size"]:
        place = ((values.flatten(0, -2) / self.LIMIT + 1) * self.BINS / 2).clamp(0.0, self.BINS - 0.001)
        below = self.cdf.gather(0, place.long())
        above = self.cdf.gather(0, place.long() + 1)
        return below.lerp(above, place.frac()).view_as(values)


class Ridge(nn.Module):
    """A linear estimate from standardised features. It gives 0 until it is fitted."""

    PENALTY = 1e-3
    weights: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(size + 1))

    def fit(self, features: Float[Tensor, "step size"], values: Float[Tensor, " step"]) -> None:
        design = nn.functional.pad(features.cpu().double(), (0, 1), value=1)
        penalty = self.PENALTY * max(len(design), 1) * torch.eye(design.shape[1])
        self.weights.copy_(torch.linalg.solve(design.T @ design + penalty, design.T @ values.cpu().double()))

    def forward(self, features: Float[Tensor, "*steps size"]) -> Float[Tensor, " *steps"]:
        return features @ self.weights[:-1] + self.weights[-1]
