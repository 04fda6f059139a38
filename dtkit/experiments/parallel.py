"""Training several policies at once."""

from collections.abc import Sequence

import loky
import torch

from dtkit.data.dataset import Dataset
from dtkit.experiments.training import train
from dtkit.learn.config import Config
from dtkit.learn.policy import Policy
from dtkit.progress import progress_bar


def _finish(data: Dataset, config: Config, threads: int) -> None:
    torch.set_num_threads(threads)
    train(data, config)


def train_each(data: Dataset, configs: Sequence[Config]) -> list[Policy]:
    """A small model gains nothing from a second core, so on a CPU each trains in a process of its own."""
    threads = loky.cpu_count() // len(configs)
    if threads and not torch.cuda.is_available():
        pool = loky.ProcessPoolExecutor(len(configs), env={"DTKIT_QUIET": "1"})
        try:
            with progress_bar("Training", len(configs), "run") as bar:
                for future in [pool.submit(_finish, data, config, threads) for config in configs]:
                    future.result()
                    bar.update()
        except BaseException:
            pool.shutdown(kill_workers=True)  # the checkpoints let the next call go on
            raise
        pool.shutdown()
    return [train(data, config) for config in configs]
