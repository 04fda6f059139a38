"""The Decision Transformer: features, tokens, a causal transformer, a head."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from dtkit.method.config import Config
from dtkit.method.features import Features, Shape
from dtkit.method.heads import Hidden, build_head, two_layers
from dtkit.method.own import OwnModel, own_parts
from dtkit.method.windows import Batch, Steps, real_steps

Inputs = Float[Tensor, "batch context size"]
Tokens = Float[Tensor, "batch token width"]

REACH_QUANTILE = 0.96


class JointTokens(nn.Module):
    """The paper's: one token a step, with a learned position in the window."""

    stride, offset = 1, 0

    def __init__(self, config: Config, sizes: Sequence[int], horizon: int) -> None:
        super().__init__()
        self.embed = two_layers(sum(sizes), config.width, config.width)
        self.position = nn.Parameter(0.02 * torch.randn(config.context, config.width))

    def forward(self, returns: Inputs, states: Inputs, previous: Inputs, time: Int[Tensor, "batch context"]) -> Tokens:
        return self.embed(torch.cat([returns, states, previous], -1)) + self.position


class SeparateTokens(nn.Module):
    """The original's: return, state and action tokens, with the episode's timestep. The state's token acts."""

    stride, offset = 3, 1

    def __init__(self, config: Config, sizes: Sequence[int], horizon: int) -> None:
        super().__init__()
        self.embed = nn.ModuleList(nn.Linear(size, config.width) for size in sizes)
        self.time = nn.Parameter(0.02 * torch.randn(horizon, config.width))
        self.norm = nn.LayerNorm(config.width)

    def forward(self, returns: Inputs, states: Inputs, previous: Inputs, time: Int[Tensor, "batch context"]) -> Tokens:
        # A step's action is the next step's previous one. The last wraps round, and is dropped unseen.
        parts = returns, states, previous.roll(-1, 1)
        tokens = torch.stack([embed(part) for embed, part in zip(self.embed, parts, strict=True)], 2)
        clock = functional.embedding(time.clamp(max=len(self.time) - 1), self.time)
        return self.norm(tokens + clock[:, :, None]).flatten(1, 2)[:, :-1]


class Block(nn.Module):
    """Pre-norm causal attention, then a feed-forward layer four times as wide."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
        self.norm1, self.norm2, self.drop = nn.LayerNorm(width), nn.LayerNorm(width), nn.Dropout(config.dropout)
        self.query_key, self.value, self.out = (nn.Linear(width, size) for size in (2 * width, width, width))
        self.feed = two_layers(width, 4 * width, width)

    def forward(self, tokens: Tokens) -> Tokens:
        normed = self.norm1(tokens)
        mixed = self.value(normed)
        if tokens.shape[1] > 1:  # a lone token can only attend to itself
            parts = *self.query_key(normed).chunk(2, -1), mixed
            query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
            mixed = mixed.transpose(1, 2).flatten(2)
        tokens = tokens + self.drop(self.out(mixed))
        return tokens + self.drop(self.feed(self.norm2(tokens)))


class DecisionTransformer(nn.Module):
    def __init__(self, config: Config, shape: Shape, own: OwnModel | None = None) -> None:
        super().__init__()
        self.config, self.features = config, Features(config, shape)
        sizes = self.features.return_size, self.features.observation_size, shape.actions
        self.tokens = (JointTokens if config.tokens == "joint" else SeparateTokens)(config, sizes, shape.horizon)
        parts = own_parts(own, config, shape.actions)
        self.own = list(parts.values())
        self.backbone = parts.get("backbone") or nn.Sequential(*(Block(config) for _ in range(config.layers)))
        self.norm = nn.LayerNorm(config.width)
        self.head = parts.get("head") or build_head(config, shape)
        self.reach = two_layers(sizes[1], config.width, 1) if config.reachable and self.features.paced else None

    def _read(self, window: Steps, states: Inputs, pace: Float[Tensor, "batch context"]) -> Hidden:
        features = self.features
        tokens = self.tokens(features.returns(window, pace), states, features.previous(window), window.time)
        return self.norm(self.backbone(tokens)[:, self.tokens.offset :: self.tokens.stride])

    def forward(self, window: Steps) -> Hidden:
        """One feature vector a step, which has seen only that step and those before."""
        states, pace = self.features.observations(window), self.features.pace(window)
        if self.training:  # an exact return identifies an episode, which the model would then memorise
            return self._read(window, states, pace + self.config.pace_noise * torch.randn_like(pace[:, :1]))
        if self.reach is None:
            return self._read(window, states, pace)
        # Told a pace that the data never shows from this state, the model skips ahead: it lifts before it grasps.
        # So it is told the best reachable one, and any excess pushes it away from what a slower pace would do.
        held = torch.minimum(pace, self.reach(states)[..., 0])
        hidden, push = self._read(window, states, held), self.config.guidance * (pace - held).clamp(max=1)[..., None]
        return hidden + push * (hidden - self._read(window, states, held - 1)) if self.config.guidance else hidden

    def loss(self, batch: Batch) -> Float[Tensor, ""]:
        """The mean loss of an action."""
        actions = self.features.action(batch.actions)
        losses = self.head.loss(self(batch.window), actions, batch.mask)  # type: ignore[operator]
        return (losses * batch.mask[..., 0]).sum() / batch.mask.sum()

    def reach_loss(self, window: Steps) -> Float[Tensor, ""]:
        """Quantile regression of the pace on the state, over steps that lead to success."""
        if self.reach is None:
            return window.return_to_go.new_zeros(())
        gap = self.features.pace(window) - self.reach(self.features.observations(window))[..., 0]
        counted = real_steps(window) & self.features.aims_to_succeed(window)
        return (gap * (REACH_QUANTILE - 1.0 * (gap < 0)) * counted).mean()

    def act(self, window: Steps) -> Float[Tensor, "batch chunk action"]:
        """The actions that follow each window's last real step, in the data's units."""
        last = real_steps(window).sum(1) - 1
        actions = self.head.act(self(window).take_along_dim(last[:, None, None], 1)[:, 0])  # type: ignore[operator]
        return actions if self.features.shape.discrete else self.features.unscaled(actions)
