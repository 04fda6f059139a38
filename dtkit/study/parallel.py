"""Training several policies at once."""

from collections.abc import Sequence
from functools import partial

import loky
import torch

from dtkit.data.dataset import Dataset
from dtkit.method.config import Config
from dtkit.policy import Policy
from dtkit.support.devices import choose_device
from dtkit.support.progress import progress_bar
from dtkit.support.workers import Pool
from dtkit.training import train


def _finish(data: Dataset, threads: int, config: Config) -> None:
    torch.set_num_threads(threads)
    train(data, config, device="cpu")


def train_each(data: Dataset, configs: Sequence[Config], device: str | None = None) -> list[Policy]:
    """A small model gains little from a second core, so on a CPU each trains in a process of its own."""
    threads = loky.cpu_count() // len(configs)
    if threads and choose_device(device).type == "cpu":
        with Pool(len(configs), processes=True) as pool, progress_bar("Training", len(configs), "run") as bar:
            for _, outcome in pool.run([partial(_finish, data, threads)], configs):
                outcome.result()
                bar.update()
    return [train(data, config, device=device) for config in configs]
