"""Each reader's time and peak memory, on generated files of a usual size and of ten times that.

python scripts/benchmark_readers.py
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import h5py
import loky
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import dtkit as dt

EPISODES, STEPS = 200, 250  # a usual set of demonstrations
ROWS = np.random.default_rng(0).normal(size=(STEPS + 1, 20)).astype(np.float32)


def peak() -> float:
    """In MB. getrusage would count the parent's too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def measured(function: Callable[..., Any], *arguments: Any) -> str:
    before, began = peak(), time.perf_counter()
    function(*arguments)
    return f"{time.perf_counter() - began:.2f} s and {peak() - before:.0f} MB"


def _load(path: Path) -> str:
    import pyarrow.parquet  # noqa: F401
    import zarr  # noqa: F401

    load = dt.load  # imports are left out
    return measured(lambda: load(path, task="custom"))


def robomimic(folder: Path, count: int) -> Path:
    from helpers import write_demos

    demo = {"obs/state": ROWS[1:], "actions": ROWS[1:, :6], "rewards": ROWS[1:, 0]}
    return write_demos(folder / "demos.hdf5", [demo] * count)


def d4rl(folder: Path, count: int) -> Path:
    rows = np.tile(ROWS[1:], (count, 1))
    ends = np.arange(1, len(rows) + 1) % STEPS == 0
    with h5py.File(folder / "flat.hdf5", "w") as file:
        file.update(observations=rows, actions=rows[:, :6], rewards=rows[:, 0], terminals=0 * ends, timeouts=ends)
    return folder / "flat.hdf5"


def zarr(folder: Path, count: int) -> Path:
    from zarr import open_group

    store, rows = open_group(str(folder / "store"), mode="w", zarr_format=2), np.tile(ROWS[1:], (count, 1))
    arrays = {"data/state": rows, "data/action": rows[:, :6], "meta/episode_ends": STEPS * np.arange(1, count + 1)}
    for name, array in arrays.items():
        store.create_array(name, data=array, chunks=(STEPS, *array.shape[1:]))
    return folder / "store"


def lerobot(version: str) -> Callable[[Path, int], Path]:
    def write(folder: Path, count: int) -> Path:
        import helpers

        with patch.object(helpers, "imageio", SimpleNamespace(mimwrite=lambda *given, **options: None)):
            return helpers.write_lerobot(folder / "robot", version, [STEPS] * count)

    return write


def minari(kind: str) -> Callable[[Path, int], Path]:
    def write(folder: Path, count: int) -> Path:
        from gymnasium.spaces import Box
        from minari.data_collector import EpisodeBuffer
        from minari.dataset.minari_storage import MinariStorage

        ends = np.zeros(STEPS, bool)
        episode = EpisodeBuffer(
            observations=ROWS, actions=ROWS[1:, :6], rewards=ROWS[1:, 0], terminations=ends, truncations=ends
        )
        storage = MinariStorage.new(folder / "data", Box(-9, 9, (20,)), Box(-9, 9, (6,)), data_format=kind)
        with patch.object(type(storage), "get_size", lambda storage: 0):  # it would be summed after every episode
            storage.update_episodes([episode] * count)
        return folder

    return write


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    writers = {"robomimic, without states": robomimic, "D4RL": d4rl, "zarr": zarr}
    writers |= {f"LeRobot {version}": lerobot(version) for version in ("v2.1", "v3.0")}
    writers |= {f"Minari, {kind}": minari(kind) for kind in ("hdf5", "arrow")}
    for name, writer in writers.items():
        found = []
        for episodes in (EPISODES, 10 * EPISODES):
            with tempfile.TemporaryDirectory() as scratch:
                source = writer(Path(scratch), episodes)
                with loky.ProcessPoolExecutor(1, env={"DTKIT_CACHE": scratch}) as process:
                    found.append(process.submit(_load, source).result())
        print(f"| {name} | {' | '.join(found)} |", flush=True)
