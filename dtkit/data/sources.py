"""`load`: from a name or a path to a dataset."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path

import filelock

from dtkit.data import d4rl, downloads, export, hdf5, minari, robomimic
from dtkit.data.cache import Cache
from dtkit.data.dataset import Dataset
from dtkit.data.generated import record_arm
from dtkit.data.ladders import record_walker
from dtkit.data.rewards import restore_rule
from dtkit.errors import DtkitError
from dtkit.files import PathLike, cache_folder
from dtkit.sim.tasks import ARMS, WALKERS, Task, find_task

GENERATED = [f"{task}-mixed" for task in ARMS | WALKERS]
GENERATOR = 1  # raise it when an operator or a ladder changes, so that cached recordings are made again


def _read_file(path: Path, task: Task | None) -> Dataset:
    with hdf5.opened(path) as file:
        if export.is_ours(file):
            episodes, spec, rule = export.read(file)
            if task is not None and task.env != spec.env:
                raise DtkitError(f"{path} holds {spec}, not {task}. Leave task= out.")
            return Dataset(episodes, spec, restore_rule(rule) if rule else None)
        if "data" in file:
            return robomimic.read(file, task)
        if "observations" in file:
            return d4rl.read(file, task)
    raise DtkitError(f"{path} has no episodes: it holds neither robomimic's `data` nor D4RL's `observations`.")


def _load_path(path: Path, task: Task | None, cache: Cache) -> Dataset:
    if path.name == "main_data.hdf5" and path.with_name("metadata.json").exists():
        path = path.parent
    if path.is_dir():
        if (path / "demo.hdf5").is_file():  # robosuite records into a folder
            return _load_path(path / "demo.hdf5", task, cache)
        return minari.read(path, task)
    if not os.access(path, os.R_OK):
        raise DtkitError(f"{path} cannot be read. Check its permissions.")
    return cache.get(path, [robomimic.source_of(path), task and task.name], lambda: _read_file(path, task))


def _generate(name: str, scale: float) -> Path:
    path = cache_folder() / "generated" / f"{name}-v{GENERATOR}-scale-{scale:g}.hdf5"
    if not path.exists():
        try:
            lock = filelock.FileLock(path.with_suffix(".lock")).acquire()
        except OSError as error:
            raise DtkitError(f"Cannot write to the cache: {error}. Set DTKIT_CACHE to another folder.") from error
        with lock:  # a second process waits, and then finds the file
            if not path.exists():
                task = find_task(name.removesuffix("-mixed"))
                recorded = (record_arm if task.is_arm else record_walker)(task, scale)
                labelled = (
                    replace(each, origin="generated", source=name, name=f"demo_{n}") for n, each in enumerate(recorded)
                )
                Dataset(tuple(labelled), task).save(path)
    return path


def check_source(source: object) -> None:
    """Refuse what is neither a known name nor an existing path, without loading anything."""
    if isinstance(source, list | tuple) and source:
        for each in source:
            check_source(each)
    elif not isinstance(source, str | os.PathLike) or not (
        source in (*GENERATED, *downloads.ROBOMIMIC, *downloads.D4RL)
        or str(source).startswith("minari/")
        or (source and os.path.exists(os.path.expanduser(source)))
    ):
        names = ", ".join([*GENERATED, *downloads.ROBOMIMIC, *downloads.D4RL, "minari/<id>"])
        raise DtkitError(f"No dataset or file is called {source!r}. Give a path, or choose from: {names}.")


def _paths(source: PathLike, scale: float) -> list[Path]:
    if source in GENERATED:
        return [_generate(str(source), scale)]
    if source in downloads.ROBOMIMIC:
        return downloads.robomimic_files(str(source))
    if source in downloads.D4RL:
        return [downloads.d4rl_file(str(source))]
    if str(source).startswith("minari/") and not os.path.exists(source):
        return [downloads.minari_folder(str(source))]
    return [Path(source).expanduser()]


def load(
    source: PathLike | Sequence[PathLike], *, task: str | None = None, mask: str | None = None, scale: float = 1.0
) -> Dataset:
    """Whole episodes with the simulator's dense reward, from a name, a path, or a list of them.

    `task` is for files that do not say. `mask` keeps the episodes of one robomimic mask.
    `scale` shrinks the generated datasets; files are always read whole.
    """
    check_source(source)
    if isinstance(scale, bool) or not isinstance(scale, Real) or not 0 < float(scale) <= 100:
        raise DtkitError(f"scale must be a number above 0 and at most 100, not {scale!r}.")
    spec = find_task(task) if task else None
    sources = [source] if isinstance(source, str | os.PathLike) else source
    cache, data = Cache(), None
    for each in sources:
        for path in _paths(each, scale):
            part = _load_path(path, spec, cache)
            if each in downloads.ROBOMIMIC:
                part = replace(part, episodes=tuple(replace(episode, origin="robomimic") for episode in part))
            try:
                data = part if data is None else data + part
            except DtkitError as error:
                raise DtkitError(f"{sources[0]} and {each} do not go together. {error}") from None
    assert data is not None
    data = data if mask is None else data.filter(mask=mask)
    cache.keep()
    return data
