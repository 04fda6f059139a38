"""One file a format. Each has `matches(path)`, `read(path, spec, keys, size)`, the `NAMES` it downloads, `fetch(name)`.

A reader needs `keys` only if it would otherwise leave some of them out: `load` selects among what it gives.
`size` is the shorter side at which it keeps pictures.
One with `source_of(path)` is cached, so its result must follow from that name and the file's bytes.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from dtkit.data.dataset import Dataset
from dtkit.formats import d4rl, diffusion_policy, lerobot, minari, robomimic
from dtkit.formats.cache import Cache
from dtkit.records.pictures import SIZE
from dtkit.support.errors import DtkitError
from dtkit.tasks.function import Function
from dtkit.tasks.spec import Spec

FORMATS = (lerobot, minari, diffusion_policy, robomimic, d4rl)
FETCHERS: dict[str, Callable[[str], list[Path]]] = {name: module.fetch for module in FORMATS for name in module.NAMES}


def read(
    path: Path, spec: Spec | None, keys: Sequence[str] | None = None, size: int = SIZE, cache: Cache | None = None
) -> Dataset:
    if not os.access(path, os.R_OK):
        raise DtkitError(f"{path} cannot be read. Check its permissions.")
    module = next((module for module in FORMATS if module.matches(path)), None)
    if module is None:
        raise DtkitError(
            f"{path} is in no format that dtkit reads: robomimic's or D4RL's HDF5, a LeRobot or Minari folder, or "
            "Diffusion Policy's zarr folder. Unpack an archive first. For other files, such as .npz, load the arrays "
            "yourself and use Dataset.from_arrays."
        )
    afresh = partial(module.read, path, spec, keys, size)
    has_function = spec and isinstance(spec.task, Function)  # which no file can hold
    try:
        if cache and path.is_file() and hasattr(module, "source_of") and not has_function:
            return cache.get(path, [module.source_of(path), spec and spec.describe(), keys, size], afresh)
        return afresh()
    except (KeyError, TypeError) as error:
        raise DtkitError(f"{path} is not laid out as its format says ({error!r:.300}). Correct that.") from error
    except (OSError, ValueError, RuntimeError) as error:
        raise DtkitError(f"{path} has a damaged file ({str(error)[-300:]}). Download or copy it again.") from error
