"""One file a format. Each has `matches(path)` and `read(path, task, keys)`.

A reader needs `keys` only if it would otherwise leave some of them out: `load` selects among what it gives.
"""

from collections.abc import Sequence
from pathlib import Path

from dtkit.data.dataset import Dataset
from dtkit.errors import DtkitError
from dtkit.formats import d4rl, diffusion_policy, lerobot, minari, robomimic
from dtkit.tasks.task import Task

FORMATS = (lerobot, minari, diffusion_policy, robomimic, d4rl)


def read(path: Path, task: Task | None, keys: Sequence[str] | None = None) -> Dataset:
    for module in FORMATS:
        if module.matches(path):
            return module.read(path, task, keys)
    raise DtkitError(
        f"{path} is in no format that dtkit reads: robomimic's or D4RL's HDF5, a LeRobot or Minari folder, or "
        "Diffusion Policy's zarr folder. Unpack an archive first. For other files, such as .npz, load the arrays "
        "yourself and use Dataset.from_arrays."
    )
