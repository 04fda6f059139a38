"""Which device trains, in what precision, and its random numbers."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from dtkit.support.errors import DtkitError

CPU = torch.device("cpu")


def choose_device(device: str | None) -> torch.device:
    """CUDA where it works, unless another is named."""
    if device is None and not torch.cuda.is_available() and torch.cuda.device_count():  # counted by the driver
        warnings.warn(
            f"dtkit is using the CPU: this machine has an NVIDIA GPU, but torch's CUDA {torch.version.cuda} cannot "
            "start on its driver. Update the driver (CUDA 13 needs 580 or later), or install a torch built for the "
            "CUDA version that nvidia-smi shows. device='cpu' silences this.",
            stacklevel=1,
        )
    try:
        return torch.zeros((), device=device or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise DtkitError(f"The device {device!r} cannot be used: {error}. Leave it out, or use 'cpu'.") from error


def every_device(device: str | None) -> list[str]:
    """For work in parallel: all the GPUs, unless one device is named."""
    chosen = choose_device(device)
    if chosen.type == "cuda" and device in (None, "cuda"):
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [str(chosen)]


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def has_bf16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # oneDNN does the products, and may be held to older instructions than the processor has.
    is_allowed = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and is_allowed


@contextmanager
def sharing_cores(model: Any) -> Iterator[None]:
    """torch's idle threads spin on the cores that physics needs. Only a large model earns them."""
    threads = torch.get_num_threads()
    if model.config.context * model.config.width**2 < 100_000:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def seed_generator(device: torch.device, seed: int) -> None:
    """No other GPU's, which `torch.manual_seed` would reach."""
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    if device.type == "mps":
        torch.mps.manual_seed(seed)
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)  # a user's model may draw from these
    random.seed(seed)


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """The caller's random numbers are left as they were."""
    numpys, pythons = np.random.get_state(), random.getstate()
    on_cpu = device.type == "cpu"
    with torch.random.fork_rng([] if on_cpu else [device], device_type="cuda" if on_cpu else device.type):
        seed_generator(device, seed)
        try:
            yield
        finally:
            np.random.set_state(numpys)
            random.setstate(pythons)
