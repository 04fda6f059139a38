"""One optimiser step, as fast as the device allows."""

import math
from contextlib import nullcontext

import torch
from jaxtyping import Float
from torch import Tensor

from dtkit.method.batches import Buffer
from dtkit.method.config import Config
from dtkit.method.model import DecisionTransformer
from dtkit.support.devices import has_bf16, seed_generator

WORTH_BF16 = 15_000  # a batch's tokens times their width. Below it, a CPU spends more on the casts than they save.


def learning_rate(config: Config, step: int, first: int = 0) -> float:
    """Linear warm-up, over a tenth of the run at most, then constant or a cosine decay.

    A run that had finished at the step `first` goes through both again.
    """
    step, steps = step - first, config.steps - first
    warmup = max(1, min(config.warmup, steps // 10))
    decay = (1 + math.cos(math.pi * step / steps)) / 2 if config.decay else 1.0
    return config.learning_rate * min(1.0, (step + 1) / warmup) * decay


def uses_bf16(config: Config, device: torch.device) -> bool:
    is_large = config.batch * config.context * config.width >= WORTH_BF16
    return has_bf16(device) and (is_large or device.type == "cuda")


class Optimiser:
    """On CUDA, sampling, the forward and backward passes, clipping and AdamW replay as one graph."""

    def __init__(self, model: DecisionTransformer, buffer: Buffer) -> None:
        self.model = model
        self.buffer = buffer
        self.config = model.config
        self.device = buffer.device
        self.bf16 = uses_bf16(self.config, self.device) or (bool(model.encoder) and has_bf16(self.device))
        self.graphed = self.device.type == "cuda" and not model.own  # a user's module may do what a graph cannot
        if self.graphed and model.encoder:
            free_bytes, _ = torch.cuda.mem_get_info(self.device)
            self.graphed = buffer.hold_frames(model.encoder.read, free_bytes)
        self.graph: torch.cuda.CUDAGraph | None = None
        self.rate = torch.zeros((), device=self.device)
        self.total = torch.zeros((), device=self.device)  # of the losses since it was last taken
        self.parameters = list(model.parameters())
        groups = [
            {"params": [each for each in self.parameters if each.ndim > 1], "weight_decay": self.config.weight_decay},
            {"params": [each for each in self.parameters if each.ndim <= 1], "weight_decay": 0},  # norms and biases
        ]
        self.adamw = torch.optim.AdamW(groups, lr=self.rate, fused=True, capturable=self.graphed)

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bf16 else "float32"

    def _step(self) -> None:
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False) if self.bf16 else nullcontext():
            batch = self.model.batch(self.buffer, self.buffer.sample(self.config.batch))
            logged, loss = self.model.objective(batch)
        self.adamw.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters, self.config.clip)
        self.adamw.step()
        self.total += logged.detach()

    def _capture(self) -> torch.cuda.CUDAGraph:
        """Capturing needs a few real steps first. They are undone, so that they are no part of the run."""

        def tensors() -> list[Tensor]:
            return [self.total, *self.parameters, *self.model.buffers(), *self.state().values()]

        before = {id(tensor): tensor.detach().clone() for tensor in tensors()}
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self._step()
        torch.cuda.current_stream().wait_stream(side)
        self.adamw.zero_grad()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            self._step()
        for tensor in tensors():
            tensor.detach().copy_(before.get(id(tensor), torch.zeros_like(tensor)))
        return graph

    def step(self, step: int, first: int = 0) -> None:
        if not self.model.training:
            self.model.train()
        if self.graphed and self.graph is None:
            with torch.cuda.device(self.device):  # streams belong to the current device
                self.graph = self._capture()
        # A step's randomness depends on its number alone, so a resumed run needs no generator state.
        seed_generator(self.device, (self.config.seed * 2_654_435_761 + step) % 2**32)
        self.rate.fill_(learning_rate(self.config, step, first))
        if self.graph is None:
            self._step()
        else:
            self.graph.replay()

    def take_total(self) -> float:
        """The sum of the losses since the last call. This is the only wait for the device."""
        total = float(self.total)
        self.total.zero_()
        return total

    def is_finite(self) -> bool:
        return bool(torch.stack([parameter.isfinite().all() for parameter in self.parameters]).all())

    def state(self) -> dict[str, Float[Tensor, "..."]]:
        return {
            f"{index}.{name}": tensor
            for index, parameter in enumerate(self.parameters)
            for name, tensor in self.adamw.state.get(parameter, {}).items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for key, tensor in state.items():
            index, name = key.split(".")
            self.adamw.state[self.parameters[int(index)]][name] = tensor.to(self.device, copy=True)
