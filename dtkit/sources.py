"""`load`: from a name or a path to a dataset."""

import os
from collections.abc import Sequence
from functools import partial
from numbers import Real
from pathlib import Path

from dtkit import demos, formats
from dtkit.data.dataset import Dataset, select
from dtkit.errors import DtkitError
from dtkit.files import PathLike
from dtkit.formats import downloads, lerobot
from dtkit.formats.cache import Cache
from dtkit.formats.robomimic import source_of
from dtkit.tasks import TaskLike, find_task
from dtkit.tasks.function import Function
from dtkit.tasks.task import Task

NAMES = (*demos.GENERATED, *downloads.NAMES)


def check_source(source: object) -> None:
    """Refuse what is neither a known name nor an existing path, without loading anything."""
    if isinstance(source, list | tuple) and source:
        for each in source:
            check_source(each)
        return
    if isinstance(source, str | os.PathLike) and source:
        is_name = source in NAMES or str(source).startswith(("minari/", "lerobot/"))
        if is_name or os.path.exists(os.path.expanduser(source)):
            return
    names = ", ".join([*NAMES, "minari/<id>", "lerobot/<id>"])
    raise DtkitError(f"No dataset or file is called {source!r}. Give a path, or choose from: {names}.")


def _read(path: Path, task: Task | None, keys: Sequence[str] | None, cache: Cache) -> Dataset:
    if not os.access(path, os.R_OK):
        raise DtkitError(f"{path} cannot be read. Check its permissions.")
    read = partial(formats.read, path, task, keys)
    if path.is_dir() or formats.minari.matches(path):  # the cache goes by the bytes of one file
        return read()
    if isinstance(task, Function):  # and it cannot hold a function
        return read()
    return cache.get(path, [source_of(path), task and task.describe(), keys], read)


def _parts(
    source: PathLike, task: Task | None, keys: Sequence[str] | None, scale: float, cache: Cache
) -> list[Dataset]:
    name, read = str(source), partial(_read, keys=keys, cache=cache)
    if source in demos.GENERATED:
        return [read(demos.recorded_file(name, scale), task)]
    if source in downloads.ROBOMIMIC:
        return [read(path, task).labelled(origin="robomimic") for path in downloads.robomimic_files(name)]
    if source in downloads.D4RL:
        return [read(downloads.d4rl_file(name), task)]
    if source == downloads.PUSHT:
        task = task or find_task(name.rpartition("/")[2])
        return [read(downloads.pusht_store(), task).labelled(origin="diffusion-policy")]
    if name.startswith("minari/") and not os.path.exists(source):
        return [read(downloads.minari_folder(name), task)]
    if name.startswith("lerobot/") and not os.path.exists(source):
        return [lerobot.read_from(downloads.lerobot_files(name), name, task, keys)]
    return [read(Path(source).expanduser(), task)]


def _listed(keys: str | Sequence[str] | None) -> list[str] | None:
    listed = None if keys is None else [keys] if isinstance(keys, str) else list(keys)
    if listed is not None and not 0 < len(listed) == len(set(listed)):
        raise DtkitError(f"keys= lists one or more different observations, not {keys!r}.")
    return listed


def load(
    source: PathLike | Sequence[PathLike],
    *,
    task: TaskLike | None = None,
    keys: str | Sequence[str] | None = None,
    mask: str | None = None,
    scale: float = 1.0,
) -> Dataset:
    """Whole episodes with the simulator's dense reward, from a name, a path, or a list of them.

    `task` is for files that do not say. `keys` chooses observations and cameras. `mask` keeps the episodes of one
    robomimic mask. `scale` shrinks the generated datasets; files are always read whole.
    """
    check_source(source)
    if isinstance(scale, bool) or not isinstance(scale, Real) or not 0 < float(scale) <= 100:
        raise DtkitError(f"scale must be a number above 0 and at most 100, not {scale!r}.")
    spec = find_task(task) if task else None
    sources = [source] if isinstance(source, str | os.PathLike) else source
    keys = _listed(keys)
    cache, data = Cache(), None
    for each in sources:
        for whole in _parts(each, spec, keys, scale, cache):
            part = whole if keys is None else select(whole, keys)
            try:
                data = part if data is None else data + part
            except DtkitError as error:
                raise DtkitError(f"{sources[0]} and {each} do not go together. {error}") from None
    assert data is not None
    data = data if mask is None else data.filter(mask=mask)
    cache.keep()
    return data
