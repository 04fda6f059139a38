"""Training as it is usually written, to measure dtkit's against: a DataLoader, float32, and torch's own layers."""

import time
from collections.abc import Callable
from unittest import mock

import numpy as np
import torch
from torch.nn import functional

import dtkit as dt
from dtkit.method.batches import Batch, Buffer
from dtkit.method.inputs import Steps
from dtkit.method.model import DecisionTransformer
from dtkit.method.optimiser import Optimiser
from dtkit.run import preparing

Step = Callable[[int], object]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


class Windows(torch.utils.data.Dataset):
    """The usual way: each window is sliced on the host, and a DataLoader stacks them."""

    def __init__(self, buffer: Buffer, context: int) -> None:
        self.parts, self.context = [part.cpu() for part in (*buffer.steps, buffer.actions)], context

    def __len__(self) -> int:
        return len(self.parts[0]) - self.context

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        return [part[index : index + self.context] for part in self.parts]


def our_optimiser(data: dt.Dataset, config: dt.Config, device: torch.device) -> Optimiser:
    torch.manual_seed(config.seed)
    model = DecisionTransformer(preparing.settle(config, data), preparing.problem_of(data))
    return Optimiser(model, preparing.prepare(data, model, device)[0])


def _attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, rate: float) -> torch.Tensor:
    return functional.scaled_dot_product_attention(query, key, value, dropout_p=rate, is_causal=True)


def eager_step(data: dt.Dataset, config: dt.Config, device: torch.device) -> Step:
    """For a preset that predicts one action at a time."""
    made = our_optimiser(data, config, device)
    model, windows = made.model, Windows(made.buffer, config.context)
    sampler = torch.utils.data.RandomSampler(windows, replacement=True, num_samples=10**9)
    batches = iter(torch.utils.data.DataLoader(windows, config.batch, sampler=sampler))
    optimiser = torch.optim.AdamW(model.parameters(), config.learning_rate, weight_decay=config.weight_decay)

    @mock.patch.multiple("dtkit.method.model", dropout=functional.dropout, attend=_attend)
    def step(_: int) -> float:
        *window, actions = (part.to(device) for part in next(batches))
        mask = torch.ones_like(window[3][..., None]).bool()
        places = window[-1]  # only cameras read them
        loss, _ = model.losses(Batch(Steps(*window), actions[:, :, None], mask, None, places))
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.clip)
        optimiser.step()
        return loss.item()

    return step


def step_times(data: dt.Dataset, preset: str, device: torch.device) -> tuple[float, float]:
    """Milliseconds for dtkit's step and the eager one, taken in turns."""
    config, steps = dt.Config.preset(preset), 100 if device.type == "cuda" else 3

    def timed(take: Step) -> float:
        return 1000 * seconds(lambda: [take(step) for step in range(steps)]) / steps

    both = our_optimiser(data, config, device).step, eager_step(data, config, device)
    ours, theirs = np.median([[timed(take) for take in both] for _ in range(5)][1:], 0)
    return ours, theirs
