"""Building blocks that keep training fast without rounding what goes in or comes out."""

import torch
from torch import Tensor, nn
from torch.nn import functional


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


def dropout(values: Tensor, rate: float) -> Tensor:
    """On a CPU, torch spends a whole random number on each value. Here one serves four."""
    if rate == 0:
        return values
    if values.device.type != "cpu":
        return functional.dropout(values, rate)
    words = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    uniform = words.view(torch.int16)[: values.numel()].view(values.shape)
    kept = (uniform >= round((rate - 0.5) * 2**16)).view(torch.uint8)
    return values * (kept.to(values.dtype) / (1 - rate))
