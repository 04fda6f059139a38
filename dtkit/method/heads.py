"""Action heads. Each maps a step's features to a chunk of actions, scaled to [-1, 1]."""

import math
from collections.abc import Callable

from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from dtkit.method.config import Config
from dtkit.method.features import Shape

Hidden = Float[Tensor, "*steps width"]
Chunks = Float[Tensor, "*steps chunk action"]
Mask = Bool[Tensor, "*steps chunk"]
Losses = Float[Tensor, " *steps"]  # summed over the unmasked actions of each chunk


def two_layers(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class Regression(nn.Module):
    """One action, by mean squared error or by another elementwise loss of torch's."""

    def __init__(self, network: nn.Module, actions: int, error: Callable[..., Tensor] = functional.mse_loss) -> None:
        super().__init__()
        self.network, self.actions, self.error = network, actions, error

    def extra_repr(self) -> str:
        return getattr(self.error, "__name__", "")

    def act(self, hidden: Hidden) -> Chunks:
        return self.network(hidden).float().unflatten(-1, (-1, self.actions))

    def loss(self, hidden: Hidden, actions: Chunks, mask: Mask) -> Losses:
        return (self.error(self.act(hidden), actions, reduction="none").mean(-1) * mask).sum(-1)


class Categorical(Regression):
    """Discrete actions, as one-hot vectors, by cross-entropy. It acts by the largest score."""

    def loss(self, hidden: Hidden, actions: Chunks, mask: Mask) -> Losses:
        return -((self.act(hidden).log_softmax(-1) * actions).sum(-1) * mask).sum(-1)


class Mixture(nn.Module):
    """Diagonal Gaussians over a whole chunk. One mode is the paper's Gaussian head."""

    def __init__(self, config: Config, actions: int, modes: int) -> None:
        super().__init__()
        self.size, self.least = (modes, 2, config.chunk, actions), math.log(config.min_deviation)
        self.network = two_layers(config.width, config.width, modes + math.prod(self.size))

    def forward(self, hidden: Hidden) -> tuple[Float[Tensor, "*steps mode"], Tensor, Tensor]:
        """Each mode's log weight, and its mean and log deviation, shaped (*steps, mode, chunk, action)."""
        output, modes = self.network(hidden).float(), self.size[0]
        mean, spread = output[..., modes:].unflatten(-1, self.size).unbind(-3)
        return output[..., :modes].log_softmax(-1), mean, self.least + (2 - self.least) * spread.sigmoid()

    def act(self, hidden: Hidden) -> Chunks:
        weight, mean, _ = self(hidden)
        return mean.take_along_dim(weight.argmax(-1)[..., None, None, None], -3).squeeze(-3)

    def loss(self, hidden: Hidden, actions: Chunks, mask: Mask) -> Losses:
        weight, mean, log_deviation = self(hidden)
        error = (actions.unsqueeze(-3) - mean) * (-log_deviation).exp()
        negative_log_density = (error.square() / 2 + log_deviation + math.log(math.tau) / 2).sum(-1)
        return -(weight - (negative_log_density * mask.unsqueeze(-2)).sum(-1)).logsumexp(-1)


def build_head(config: Config, shape: Shape) -> nn.Module:
    if not shape.discrete and config.head != "mse":
        return Mixture(config, shape.actions, config.modes if config.head == "gmm" else 1)
    outputs = config.chunk * shape.actions
    if config.tokens == "joint":
        network = two_layers(config.width, config.width, outputs)
    else:  # as in the original Decision Transformer
        network = nn.Sequential(nn.Linear(config.width, outputs), nn.Identity() if shape.discrete else nn.Tanh())
    return (Categorical if shape.discrete else Regression)(network, shape.actions)
