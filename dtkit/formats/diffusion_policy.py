"""Diffusion Policy's zarr layout: flat `data/state` and `data/action`, split by `meta/episode_ends`."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from dtkit.data.arrays import check_lengths, column, make_episode, numbers
from dtkit.data.dataset import Dataset
from dtkit.data.hdf5 import MAX_BYTES, MAX_EPISODES
from dtkit.errors import DtkitError
from dtkit.tasks.task import Task

# Zarr has codecs that run code, such as pickle.
COMPRESSORS = (None, "blosc", "zstd", "zlib", "gzip", "lz4", "bz2", "lzma")


def matches(path: Path) -> bool:
    return (path / "meta" / "episode_ends").is_dir()


def _array(store: Path, name: str) -> np.ndarray:
    import zarr

    try:
        header = json.loads((store / name / ".zarray").read_bytes())
        if header["filters"] or (header["compressor"] or {}).get("id") not in COMPRESSORS:
            raise DtkitError(f"{store}: {name} has a codec that dtkit does not run. Save it again with Blosc.")
        if 8 * max(math.prod(header["shape"]), math.prod(header["chunks"])) > MAX_BYTES:
            raise DtkitError(f"{store}: {name} passes the limit of {MAX_BYTES // 2**30} GiB. Split the store.")
        array = zarr.open_array(str(store / name), mode="r", zarr_format=2)
        if array.nchunks_initialized < array.nchunks:  # zarr would fill them with zeros
            raise DtkitError(f"{store}: {name} lacks some of its chunks. Download or copy it again.")
        return numbers(array[:], name, str(store))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise DtkitError(
            f"{store}: {name} is missing, damaged or not in zarr's format 2 ({error}). Download or copy it again."
        ) from error


def read(path: Path, task: Task | None) -> Dataset:
    if task is None:
        raise DtkitError(f"{path} does not say which task it holds. Pass task='pusht', or 'custom' for no simulator.")
    states, actions = _array(path, "data/state"), _array(path, "data/action")
    check_lengths(str(path), state=states, action=actions)
    ends = column(_array(path, "meta/episode_ends"), "episode_ends", str(path)).astype(int)
    starts = np.r_[0, ends[:-1]]
    if (ends <= starts).any() or ends[-1] != len(actions) or len(ends) > MAX_EPISODES:
        raise DtkitError(
            f"{path}: `episode_ends` must rise to its {len(actions)} steps, in at most {MAX_EPISODES:,} episodes."
        )

    episodes = []
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        where = f"{path}, episode {index}"
        labels: dict[str, Any] = {"origin": "file", "source": path.name, "name": f"episode_{index}"}
        unrewarded = make_episode(where, states[start:end], actions[start:end], np.zeros(end - start), **labels)
        if index == 0:
            task.check_sizes(unrewarded, where)
        episodes.append(task.with_dense_reward(unrewarded, where))
    return Dataset(episodes, task)
