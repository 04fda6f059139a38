"""Tokens, and the causal transformer that reads them."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from dtkit.method.config import Config
from dtkit.method.heads import two_layers

Inputs = Float[Tensor, "batch context size"]
Tokens = Float[Tensor, "batch token width"]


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
        width = config.width
        self.heads = config.heads
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.drop = nn.Dropout(config.dropout)
        self.query_key = nn.Linear(width, 2 * width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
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
