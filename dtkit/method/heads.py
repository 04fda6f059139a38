"""Action heads. Each maps a step's features to a chunk of actions, scaled to [-1, 1].

`loss` gives each step's loss, summed over the unmasked actions of its chunk. `act` gives the likeliest chunk.
A head that can sample has `sample` too, which turns standard normal noise of its `noise_size` into a chunk.
One that has `fit` is shown chunks of the data first. One that sets `last_step_only` trains on a window's last step.
"""

import math
from collections.abc import Callable

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from dtkit.method.config import Config
from dtkit.method.inputs import Chunks
from dtkit.method.problem import Problem

DRAWS_A_PICTURE = 3  # of the flow's noise. A picture costs far more than a draw.

Hidden = Float[Tensor, "*steps width"]
Noise = Float[Tensor, "*steps noise"]
Mask = Bool[Tensor, "*steps chunk"]
Losses = Float[Tensor, " *steps"]


class Float32Linear(nn.Linear):
    """For a network's first and last layers. Autocast would round an input or an action to a 256th."""

    def forward(self, values: Tensor) -> Tensor:
        with torch.autocast(values.device.type, enabled=False):
            return super().forward(values.float())


def two_layers(inputs: int, hidden: int, outputs: int, *, first: bool = False, last: bool = False) -> nn.Module:
    """`first` reads the data, and `last` gives the network's answer."""
    return nn.Sequential(
        (Float32Linear if first else nn.Linear)(inputs, hidden),
        nn.GELU(),
        (Float32Linear if last else nn.Linear)(hidden, outputs),
    )


def _gumbel(noise: Tensor) -> Tensor:
    """Added to log probabilities, it makes their argmax a sample (the Gumbel-max trick)."""
    uniform = (1 + torch.erf(noise / math.sqrt(2))) / 2
    return -(-uniform.clamp(1e-7, 1 - 1e-7).log()).log()


class Flow(nn.Module):
    """Flow matching (Lipman et al., 2023), along straight paths from noise at time 0 to the chunk at time 1.

    The network predicts the chunk itself, from which the velocity follows. That is more precise than
    predicting the velocity, most of which is the noise.
    """

    BLOCKS = 3
    EULER_STEPS = 5
    last_step_only = True  # it is too large to run at every step of a window
    frequencies: Tensor
    deviation: Tensor  # of all the actions together, so that they are as large as the noise

    def __init__(self, config: Config, actions: int, draws: int = 1) -> None:
        super().__init__()
        self.draws = draws  # of noise, for each sample in training
        width = 2 * config.width
        self.size = (config.chunk, actions)
        self.noise_size = math.prod(self.size)
        self.register_buffer("frequencies", math.pi / 2 * 2 ** torch.arange(4.0), persistent=False)
        self.register_buffer("deviation", torch.ones(()))
        self.embed_hidden = nn.Linear(config.width, width)
        self.embed_point = Float32Linear(self.noise_size + 2 * len(self.frequencies), width)
        blocks = (nn.Sequential(nn.LayerNorm(width), two_layers(width, width, width)) for _ in range(self.BLOCKS))
        self.blocks = nn.ModuleList(blocks)
        self.out = nn.Sequential(nn.LayerNorm(width), Float32Linear(width, self.noise_size))

    def fit(self, chunks: Float[Tensor, "step chunk action"]) -> None:
        self.deviation.copy_(chunks.flatten(0, 1).var(0, correction=0).mean().sqrt().clamp(min=0.01))

    def forward(self, hidden: Hidden, point: Chunks, time: Float[Tensor, " *steps"]) -> Chunks:
        angles = time[..., None] * self.frequencies
        inputs = torch.cat([point.flatten(-2), angles.sin(), angles.cos()], -1)
        features = self.embed_hidden(hidden) + self.embed_point(inputs)
        for block in self.blocks:
            features = features + block(features)
        return self.out(features).unflatten(-1, self.size)

    def loss(self, hidden: Hidden, actions: Chunks, mask: Mask) -> Losses:
        actions = actions / self.deviation
        draws = self.draws if self.training else 1
        time = torch.rand(draws, *hidden.shape[:-1], device=hidden.device)
        point = torch.randn(draws, *actions.shape, device=actions.device).lerp(actions, time[..., None, None])
        time_left = (1 - time).clamp(min=1 / self.EULER_STEPS)[..., None, None]
        velocity_error = (self(hidden, point, time) - actions) / time_left
        return (velocity_error.square().mean((0, -1)) * mask).sum(-1)

    def sample(self, hidden: Hidden, noise: Noise, temperature: float) -> Chunks:
        point = temperature * noise.unflatten(-1, self.size)
        for step in range(self.EULER_STEPS):
            time = hidden.new_full(hidden.shape[:-1], step / self.EULER_STEPS)
            point = point + (self(hidden, point, time) - point) / (self.EULER_STEPS - step)
        return point * self.deviation

    def act(self, hidden: Hidden) -> Chunks:
        """From the likeliest noise, which is none."""
        return self.sample(hidden, hidden.new_zeros(*hidden.shape[:-1], self.noise_size), 0)


class Mixture(nn.Module):
    """Diagonal Gaussians over a whole chunk. One mode is the paper's Gaussian head.

    Squashed, an action is the tanh of such a variable, as in Soft Actor-Critic (Haarnoja et al., 2018).
    """

    EDGE = 0.99  # an action at its limit would lie at infinity

    def __init__(self, config: Config, actions: int, modes: int) -> None:
        super().__init__()
        self.modes = modes
        self.squash = config.squash
        self.size = (config.chunk, actions)
        self.noise_size = modes + math.prod(self.size)
        self.least = math.log(config.min_deviation)
        self.network = two_layers(config.width, config.width, modes * (1 + 2 * math.prod(self.size)), last=True)

    def forward(self, hidden: Hidden) -> tuple[Float[Tensor, "*steps mode"], Tensor, Tensor]:
        """Each mode's log weight, and its mean and log deviation, shaped (*steps, mode, chunk, action)."""
        output = self.network(hidden)
        log_weight = output[..., : self.modes].log_softmax(-1)
        mean, spread = output[..., self.modes :].unflatten(-1, (self.modes, 2, *self.size)).unbind(-3)
        return log_weight, mean, self.least + (2 - self.least) * spread.sigmoid()

    def loss(self, hidden: Hidden, actions: Chunks, mask: Mask) -> Losses:
        log_weight, mean, log_deviation = self(hidden)
        actions = actions.unsqueeze(-3)
        log_slope: Tensor | float = 0.0
        if self.squash:
            inside = actions.clamp(-self.EDGE, self.EDGE)
            actions, log_slope = inside.atanh(), torch.log1p(-inside.square())
        error = (actions - mean) / log_deviation.exp()
        log_density = -(error.square() / 2 + log_deviation + log_slope + math.log(math.tau) / 2).sum(-1)
        return -(log_weight + (log_density * mask.unsqueeze(-2)).sum(-1)).logsumexp(-1)

    def sample(self, hidden: Hidden, noise: Noise, temperature: float) -> Chunks:
        log_weight, mean, log_deviation = self(hidden)
        mode = (log_weight + temperature * _gumbel(noise[..., : self.modes])).argmax(-1)
        each = mean + temperature * log_deviation.exp() * noise[..., self.modes :].unflatten(-1, (1, *self.size))
        is_chosen = mode[..., None] == torch.arange(self.modes, device=mode.device)
        chosen = (each * is_chosen[..., None, None]).sum(-3)
        return chosen.tanh() if self.squash else chosen

    def act(self, hidden: Hidden) -> Chunks:
        """The mean of the likeliest mode."""
        return self.sample(hidden, hidden.new_zeros(*hidden.shape[:-1], self.noise_size), 0)


class Regression(nn.Module):
    """One action, by mean squared error or by another elementwise loss of torch's."""

    def __init__(self, network: nn.Module, actions: int, error: Callable[..., Tensor] = functional.mse_loss) -> None:
        super().__init__()
        self.network = network
        self.actions = actions
        self.error = error

    def loss(self, hidden: Hidden, actions: Chunks, mask: Mask) -> Losses:
        return (self.error(self.act(hidden), actions, reduction="none").mean(-1) * mask).sum(-1)

    def act(self, hidden: Hidden) -> Chunks:
        return self.network(hidden).float().unflatten(-1, (-1, self.actions))


class Categorical(Regression):
    """Choices, as one-hot vectors, by cross-entropy. The choice taken is the one with the largest score."""

    def __init__(self, network: nn.Module, choices: int, chunk: int) -> None:
        super().__init__(network, choices)
        self.noise_size = chunk * choices

    def loss(self, hidden: Hidden, actions: Chunks, mask: Mask) -> Losses:
        return -((self.act(hidden).log_softmax(-1) * actions).sum(-1) * mask).sum(-1)

    def sample(self, hidden: Hidden, noise: Noise, temperature: float) -> Chunks:
        return self.act(hidden) + temperature * _gumbel(noise).unflatten(-1, (-1, self.actions))


def build_head(config: Config, problem: Problem) -> nn.Module:
    if not problem.discrete and config.head == "flow":
        return Flow(config, problem.actions, DRAWS_A_PICTURE if problem.cameras else 1)
    if not problem.discrete and config.head != "mse":
        return Mixture(config, problem.actions, config.modes if config.head == "gmm" else 1)
    outputs = config.chunk * problem.actions
    if config.tokens == "joint":
        network = two_layers(config.width, config.width, outputs, last=True)
    else:  # as in the original Decision Transformer
        network = nn.Sequential(Float32Linear(config.width, outputs), nn.Identity() if problem.discrete else nn.Tanh())
    if problem.discrete:
        return Categorical(network, problem.actions, config.chunk)
    return Regression(network, problem.actions)
