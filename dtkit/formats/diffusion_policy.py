"""Diffusion Policy's zarr layout: flat `data/state` and `data/action`, split by `meta/episode_ends`."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dtkit.data.arrays import check_lengths, column, make_episode, numbers
from dtkit.data.dataset import Dataset
from dtkit.data.hdf5 import MAX_BYTES, MAX_EPISODES
from dtkit.errors import DtkitError, check_choice
from dtkit.pictures import keep_film
from dtkit.tasks.task import Task

# Zarr has codecs that run code, such as pickle.
COMPRESSORS = (None, "blosc", "zstd", "zlib", "gzip", "lz4", "bz2", "lzma")


def matches(path: Path) -> bool:
    return (path / "meta" / "episode_ends").is_dir()


def _opened(store: Path, name: str) -> Any:
    import zarr

    try:
        header = json.loads((store / name / ".zarray").read_bytes())
        if header["filters"] or (header["compressor"] or {}).get("id") not in COMPRESSORS:
            raise DtkitError(f"{store}: {name} has a codec that dtkit does not run. Save it again with Blosc.")
        is_film = len(header["shape"]) == 4  # it is read an episode at a time
        if 8 * max(math.prod(header["shape"][is_film:]), math.prod(header["chunks"])) > MAX_BYTES:
            raise DtkitError(f"{store}: {name} passes the limit of {MAX_BYTES // 2**30} GiB. Split the store.")
        array = zarr.open_array(str(store / name), mode="r", zarr_format=2)
        if array.nchunks_initialized < array.nchunks:  # zarr would fill them with zeros
            raise DtkitError(f"{store}: {name} lacks some of its chunks. Download or copy it again.")
        return array
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise DtkitError(
            f"{store}: {name} is missing, damaged or not in zarr's format 2 ({error}). Download or copy it again."
        ) from error


def _array(store: Path, name: str) -> np.ndarray:
    try:
        return numbers(_opened(store, name)[:], name, str(store))
    except (ValueError, RuntimeError) as error:
        raise DtkitError(f"{store}: {name} is damaged ({error}). Download or copy it again.") from error


def _stored_pictures(data: Dataset, store: Path, ends: np.ndarray, keys: Sequence[str]) -> Dataset:
    """For data with no simulator, whose `state` is then one key among its cameras."""
    shapes = {each.parent.name: json.loads(each.read_bytes()) for each in store.glob("data/*/.zarray")}
    offered = [name for name, header in shapes.items() if len(header["shape"]) == 4]
    for key in keys:
        check_choice("key", key, ["state", *offered])
    cameras = {key: _opened(store, f"data/{key}") for key in keys if key in offered}
    episodes = []
    for episode, end in zip(data, ends, strict=True):
        # Diffusion Policy stores bytes as floats.
        parts = {key: pictures[end - len(episode) : end].astype(np.uint8) for key, pictures in cameras.items()}
        films = tuple(keep_film(part, len(episode), f"{store}: {key}") for key, part in parts.items())
        episodes.append(replace(episode, films=films))
    return Dataset(
        episodes, replace(data.spec, named=(("state", data[0].observations.shape[1]),), cameras=tuple(cameras))
    )


def read(path: Path, task: Task | None, keys: Sequence[str] | None) -> Dataset:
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
    data = Dataset(episodes, task)
    return data if task.engines or keys is None else _stored_pictures(data, path, ends, keys)
