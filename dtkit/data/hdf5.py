"""Opening HDF5 files that may be damaged, huge or hostile."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtkit.data.arrays import numbers
from dtkit.records.films import keep_film
from dtkit.support.errors import DtkitError

# Of the arrays that dtkit reads, so not of images. The largest real dataset, Can MG, has 0.5 GiB.
MAX_BYTES = 16 * 2**30
MAX_EPISODES = 500_000


def has_group(path: Path, name: str) -> bool:
    """Whether `path` is an HDF5 file with `name` at its top. One that is named like one must be one."""
    if not path.is_file() or not (path.suffix.lower() in (".hdf5", ".h5") or h5py.is_hdf5(path)):
        return False
    with _readable(path) as file:
        return file.id.links.exists(name.encode())


@contextmanager
def _readable(path: Path) -> Iterator[h5py.File]:
    try:
        with path.open("rb") as raw:
            if raw.read(23) == b"version https://git-lfs":
                raise DtkitError(
                    f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`, or download the file."
                )
        with h5py.File(path, "r") as file:
            yield file
    except BlockingIOError as error:
        raise DtkitError(f"{path} is locked by a program that has it open for writing. Close it there.") from error
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise DtkitError(
            f"{path} is truncated, damaged or not a dataset ({error}). Download or copy it again."
        ) from error


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    def external(name: bytes, info: Any) -> bytes | None:
        return name if info.type == h5py.h5l.TYPE_EXTERNAL else None

    with _readable(path) as file:
        if link := file.id.links.visit(external, info=True):
            raise _outside(path, link.decode(errors="replace"))
        yield file


def _outside(path: object, name: str) -> DtkitError:
    return DtkitError(
        f"{path}: {name} links to another file, which dtkit does not follow. Copy the data into this one."
    )


def array(group: h5py.Group, name: str) -> h5py.Dataset:
    found = group.get(name)
    if not isinstance(found, h5py.Dataset):
        raise DtkitError(f"{place(group)} has no array `{name}`. Repair or drop it.")
    if found.is_virtual or found.external:
        raise _outside(group.file.filename, found.name)
    return found


def place(group: h5py.Group) -> str:
    return ", ".join(filter(None, [group.file.filename, group.name.rpartition("/")[2]]))


def read(group: h5py.Group, name: str) -> np.ndarray:
    return numbers(array(group, name)[()], name, place(group))


def film(demo: h5py.Group, name: str, size: int | None) -> str:
    """A camera's array, read a chunk at a time."""
    pictures = array(demo, name)
    check_size([pictures])
    chunk = pictures.chunks[0] if pictures.chunks else 1
    frames = (frame for first in range(0, len(pictures), chunk) for frame in pictures[first : first + chunk])
    return keep_film(frames, len(array(demo, "actions")), size, f"{place(demo)}: {name}")


def check_size(arrays: Iterable[h5py.Dataset], total: int = 0) -> int:
    """Refuse by what the headers declare, before anything is read. Small types are widened on reading.

    Returns their bytes, added to `total`.
    """
    for each in arrays:
        total += (each.size or 0) * max(each.dtype.itemsize, 8)
        if total > MAX_BYTES:
            raise DtkitError(
                f"{each.file.filename}: with {each.name}, of shape {each.shape}, the declared size passes the limit "
                f"of {MAX_BYTES // 2**30} GiB. Split the file, or download it again if it is damaged."
            )
    return total


def text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def json_attribute(group: h5py.Group, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(group.attrs[name]))
    except (ValueError, TypeError) as error:
        raise DtkitError(f"{place(group)}: `{name}` is not a JSON object ({error}). Repair or remove it.") from error


def demo_names(file: h5py.File) -> list[str]:
    """In numeric order, so demo_2 comes before demo_10."""
    if not 0 < len(file["data"]) <= MAX_EPISODES:
        count = len(file["data"]) or "no"
        raise DtkitError(f"{file.filename} has {count} episodes. Give a file with 1 to {MAX_EPISODES:,} under `data`.")
    return sorted(file["data"], key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def masks_by_demo(file: h5py.File) -> dict[str, tuple[str, ...]]:
    lists = {name: array(file["mask"], name) for name in sorted(file.get("mask", ()))}
    check_size(lists.values())
    masks: dict[str, tuple[str, ...]] = {}
    for name, members in lists.items():
        for demo in set(map(text, members[()])):
            masks[demo] = (*masks.get(demo, ()), name)
    return masks
