"""`load`: from a name or a path to a dataset."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from dtkit import demos, formats
from dtkit.data.dataset import Dataset, declare, select, with_look
from dtkit.formats.cache import Cache
from dtkit.records.columns import Columns
from dtkit.records.pictures import SIZE, check_picture_size
from dtkit.support.errors import DtkitError
from dtkit.support.files import PathLike
from dtkit.tasks.finding import TaskLike, find_spec

NAMES = (*demos.GENERATED, *formats.FETCHERS)


def _listed_as(source: PathLike) -> str | None:
    """Its entry in `NAMES`. A file comes before a publisher that takes any id."""
    if source in NAMES:
        return str(source)
    any_id = str(source).partition("/")[0] + "/<id>"
    return any_id if any_id in NAMES and not os.path.exists(source) else None


def check_source(source: object) -> None:
    """Refuse what is neither a known name nor an existing path, without loading anything."""
    for each in source if isinstance(source, list | tuple) and source else [source]:
        if isinstance(each, str | os.PathLike) and (_listed_as(each) or os.path.exists(os.path.expanduser(each))):
            continue
        raise DtkitError(f"No dataset or file is called {each!r}. Give a path, or choose from: {', '.join(NAMES)}.")


def _parts(source: PathLike, scale: float, read: Callable[[Path], Dataset]) -> list[Dataset]:
    name = _listed_as(source)
    if name is None:
        return [read(Path(source).expanduser())]
    if name in demos.GENERATED:
        return [read(demos.recorded_file(name, scale))]
    publisher = name.partition("/")[0]
    return [read(path).labelled(origin=publisher) for path in formats.FETCHERS[name](str(source))]


def _settled(part: Dataset, data: Dataset, columns: Mapping[str, Any]) -> Dataset:
    """Without the names that clash with `data`'s and that `columns` replaces. The rest are still matched by name."""
    given = Columns.declare(columns, data.sizes)
    mine, theirs = data.spec.declared, part.spec.declared
    clashing = [key for key in data.sizes if set(mine.of_key(key)) != set(theirs.of_key(key))]
    settled = [key for key in clashing if mine.of_key(key) and given.of_key(key)]
    kept = replace(theirs, parts=tuple(each for each in theirs.parts if each.key not in settled))
    return Dataset(part, replace(part.spec, declared=kept), part.rule)


def load(
    source: PathLike | Sequence[PathLike],
    *,
    task: TaskLike | None = None,
    keys: str | Sequence[str] | None = None,
    columns: Mapping[str, Any] | str | None = None,
    labels: PathLike | None = None,
    mask: str | None = None,
    scale: float = 1.0,
    picture_size: int | None = None,
    look: str | None = None,
) -> Dataset:
    """Whole episodes with the simulator's dense reward, from a name, a path, or a list of them.

    `task` is for files that do not say. `keys` chooses observations and cameras, and `columns` says what they and the
    actions mean. `labels` is a CSV file of outcomes and bad stretches. `mask` keeps the episodes of one mask. `scale`
    shrinks the generated datasets, and never a file. `picture_size` is the shorter side of the cameras' pictures, and
    `look` is the style of those that dtkit renders.
    """
    check_source(source)
    check_picture_size(picture_size)
    if isinstance(scale, bool) or not isinstance(scale, Real) or not 0 < float(scale) <= 100:
        raise DtkitError(f"scale must be a number above 0 and at most 100, not {scale!r}.")
    if keys is not None:
        keys = [keys] if isinstance(keys, str) else list(keys)
        if not 0 < len(keys) == len(set(keys)):
            raise DtkitError(f"keys= lists one or more different observations, not {keys!r}.")
    sources = [source] if isinstance(source, str | os.PathLike) else source
    cache = Cache()
    size = int(picture_size or SIZE)
    read = partial(formats.read, spec=find_spec(task) if task else None, keys=keys, size=size, cache=cache)

    data = None
    for each in sources:
        for part in _parts(each, scale, read):
            if keys:
                part = select(part, keys)
            part = with_look(part, picture_size, look)
            if data is not None and columns and isinstance(columns, Mapping):
                part = _settled(part, data, columns)
            try:
                data = part if data is None else data + part
            except DtkitError as error:
                raise DtkitError(f"{sources[0]} and {each} do not go together. {error}") from None
    assert data is not None
    data = declare(data, columns)
    data = data if labels is None else data.with_labels(labels)
    data = data if mask is None else data.filter(mask=mask)
    cache.keep()
    return data
