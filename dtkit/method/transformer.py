"""Tokens, and the causal transformer that reads them."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from dtkit.method.config import Config
from dtkit.method.layers import Float32Linear, dropout, two_layers

Inputs = Float[Tensor, "batch context size"]
Tokens = Float[Tensor, "batch token width"]
Heads = Float[Tensor, "batch head token size"]


class JointTokens(nn.Module):
    """The paper's: one token a step, with a learned position in the window."""

    stride, offset = 1, 0

    def __init__(self, config: Config, sizes: Sequence[int], horizon: int) -> None:
        super().__init__()
        self.embed = two_layers(sum(sizes), config.width, config.width, first=True)
        self.position = nn.Parameter(0.02 * torch.randn(config.context, config.width))

    def forward(self, returns: Inputs, states: Inputs, previous: Inputs, time: Int[Tensor, "batch context"]) -> Tokens:
        return self.embed(torch.cat([returns, states, previous], -1)) + self.position


class SeparateTokens(nn.Module):
    """The original's: return, state and action tokens, with the episode's timestep. The state's token acts."""

    stride, offset = 3, 1

    def __init__(self, config: Config, sizes: Sequence[int], horizon: int) -> None:
        super().__init__()
        self.embed = nn.ModuleList(Float32Linear(size, config.width) for size in sizes)
        self.time = nn.Parameter(0.02 * torch.randn(horizon, config.width))
        self.norm = nn.LayerNorm(config.width)

    def forward(self, returns: Inputs, states: Inputs, previous: Inputs, time: Int[Tensor, "batch context"]) -> Tokens:
        # A step's action is the next step's previous one. The last wraps round, and is dropped unseen.
        parts = returns, states, previous.roll(-1, 1)
        tokens = torch.stack([embed(part) for embed, part in zip(self.embed, parts, strict=True)], 2)
        clock = functional.embedding(time.clamp(max=len(self.time) - 1), self.time)
        return self.norm(tokens + clock[:, :, None]).flatten(1, 2)[:, :-1]


def attend(query: Heads, key: Heads, value: Heads, rate: float) -> Heads:
    """Causal attention, with dropout on its weights."""
    if rate == 0 or query.device.type != "cpu":
        return functional.scaled_dot_product_attention(query, key, value, dropout_p=rate, is_causal=True)
    # With dropout, torch's own falls back on a CPU to float32 and to its slow random numbers.
    future = query.new_full((query.shape[2],) * 2, -torch.inf).triu(1)
    scores = (query @ key.mT) * query.shape[-1] ** -0.5 + future
    return dropout(scores.softmax(-1), rate) @ value


class Block(nn.Module):
    """Pre-norm causal attention, then a feed-forward layer four times as wide."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.width
        self.heads = config.heads
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.dropout = config.dropout
        self.query_key = nn.Linear(width, 2 * width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.feed = two_layers(width, 4 * width, width)

    def forward(self, tokens: Tokens) -> Tokens:
        rate = self.dropout * self.training
        normed = self.norm1(tokens)
        mixed = self.value(normed)
        if tokens.shape[1] > 1:  # a lone token can only attend to itself
            parts = *self.query_key(normed).chunk(2, -1), mixed
            query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
            mixed = attend(query, key, value, rate).transpose(1, 2).flatten(2)
        tokens = tokens + dropout(self.out(mixed), rate)
        return tokens + dropout(self.feed(self.norm2(tokens)), rate)
