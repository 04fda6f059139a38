"""Diffusion Policy's zarr layout: flat `data/state` and `data/action`, split by `meta/episode_ends`."""

import json
import math
import tempfile
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dtkit.data import arrays
from dtkit.data.dataset import Dataset
from dtkit.data.hdf5 import MAX_BYTES, MAX_EPISODES
from dtkit.formats import downloads
from dtkit.records.films import keep_film
from dtkit.records.pictures import is_picture
from dtkit.support.errors import DtkitError, check_choice
from dtkit.tasks.pusht import PushT
from dtkit.tasks.spec import Spec

NAMES = ["diffusion-policy/pusht"]
URL = "https://diffusion-policy.cs.columbia.edu/data/training/pusht.zip"
STORE = "diffusion-policy/pusht_cchi_v7_replay.zarr"
# Zarr has codecs that run code, such as pickle.
COMPRESSORS = (None, "blosc", "zstd", "zlib", "gzip", "lz4", "bz2", "lzma")


def matches(path: Path) -> bool:
    return (path / "meta" / "episode_ends").is_dir()


def fetch(name: str) -> list[Path]:
    store = downloads.kept(STORE)
    if not store.exists():
        archive = downloads.from_url(name, URL, store.with_name("pusht.zip"))
        try:
            with zipfile.ZipFile(archive) as file, tempfile.TemporaryDirectory(dir=store.parent) as unpacked:
                file.extractall(unpacked)
                next(Path(unpacked).rglob(store.name)).rename(store)
        except (zipfile.BadZipFile, StopIteration) as error:
            archive.unlink()
            raise DtkitError(f"{URL} did not give an archive of {store.name}. Try again.") from error
    return [store]


def _is_film(shape: Sequence[int]) -> bool:
    return len(shape) == 4 or is_picture(shape[1:])


def _opened(store: Path, name: str) -> Any:
    import zarr

    if not (store / name / ".zarray").is_file():
        held = ", ".join(sorted(f"data/{each.parent.name}" for each in store.glob("data/*/.zarray"))) or "none"
        raise DtkitError(
            f"{store} has no array {name} in zarr's format 2. Those that it has are: {held}. "
            "Save it under that name with zarr_format=2, or use Dataset.from_arrays."
        )
    header = json.loads((store / name / ".zarray").read_bytes())
    if header["filters"] or (header["compressor"] or {}).get("id") not in COMPRESSORS:
        raise DtkitError(f"{store}: {name} has a codec that dtkit does not run. Save it again with Blosc.")
    is_film = _is_film(header["shape"])  # it is read an episode at a time
    if 8 * max(math.prod(header["shape"][is_film:]), math.prod(header["chunks"])) > MAX_BYTES:
        raise DtkitError(f"{store}: {name} passes the limit of {MAX_BYTES // 2**30} GiB. Split the store.")
    array = zarr.open_array(str(store / name), mode="r", zarr_format=2)
    if array.nchunks_initialized < array.nchunks:
        doubt = f"{store}: {name} lacks some of its chunks. Either they hold only zeros, or the copy is incomplete."
        if not is_film:
            raise DtkitError(f"{doubt} Save it with write_empty_chunks=True, or copy the rest.")
        warnings.warn(f"{doubt} They are read as blank pictures.", stacklevel=2)
    return array


def _numbers(store: Path, name: str) -> np.ndarray:
    array = _opened(store, name)
    if _is_film(array.shape):
        raise DtkitError(f"{store}: {name} holds pictures. Keep those in an array of their own, and name it in keys=.")
    return arrays.numbers(array[:], name, str(store))


def _films(store: Path, camera: str, parts: Sequence[slice], size: int) -> list[str]:
    """Diffusion Policy stores bytes as floats. The whole array tells, since a dark stretch would pass for 0 to 1."""
    array = _opened(store, f"data/{camera}")
    is_colour = array.ndim == 4 and 1 not in array.shape[1:]  # one channel may be a depth
    holds_bytes = is_colour and array.dtype != np.uint8 and any(array[part].max() > 1 for part in parts)
    films = []
    for part in parts:
        pictures = array[part]
        if holds_bytes and pictures.min() >= 0 and pictures.max() < 256:
            pictures = pictures.astype(np.uint8)
        films.append(keep_film(pictures, part.stop - part.start, size, f"{store}: {camera}"))
    return films


def read(store: Path, spec: Spec | None, keys: Sequence[str] | None, size: int) -> Dataset:
    if spec is None and store != downloads.kept(STORE):
        raise DtkitError(f"{store} does not say which task it holds. Pass task='pusht', or 'custom' for no simulator.")
    spec = spec or Spec(PushT())
    states, actions = _numbers(store, "data/state"), _numbers(store, "data/action")
    arrays.check_lengths(str(store), state=states, action=actions)
    ends = arrays.column(_numbers(store, "meta/episode_ends"), "episode_ends", str(store)).astype(int)
    starts = np.r_[0, ends[:-1]]
    if (ends <= starts).any() or ends[-1] != len(actions) or len(ends) > MAX_EPISODES:
        raise DtkitError(
            f"{store}: `episode_ends` must rise to its {len(actions)} steps, in at most {MAX_EPISODES:,} episodes."
        )

    parts = list(map(slice, starts, ends))
    episodes = []
    for index, part in enumerate(parts):
        where = f"{store}, episode {index}"
        episode = arrays.make_episode(where, states[part], actions[part], np.zeros(part.stop - part.start))
        episodes.append(replace(episode, origin="file", source=store.name, name=f"episode_{index}"))
    if isinstance(spec.task, PushT):
        arrays.check_sizes(episodes[0], spec, str(store))
        return Dataset([spec.task.with_dense_reward(each, f"{store}, {each.name}") for each in episodes], spec)
    if spec.task.engines:
        raise DtkitError(f"{store} has no rewards, and those of {spec} do not follow from it. Pass task='custom'.")
    if keys is None:
        return Dataset(episodes, spec)

    shapes = {each.parent.name: json.loads(each.read_bytes())["shape"] for each in store.glob("data/*/.zarray")}
    for key in keys:
        check_choice("key", key, ["state", *(name for name, shape in shapes.items() if _is_film(shape))])
    films = {key: _films(store, key, parts, size) for key in keys if key != "state"}
    filmed = (replace(each, films=tuple(film[index] for film in films.values())) for index, each in enumerate(episodes))
    return Dataset(filmed, arrays.without_simulator(spec.task, (("state", states[0].size),), list(films)))
