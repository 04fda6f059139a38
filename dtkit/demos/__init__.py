"""The generated datasets, recorded in the simulator from fixed seeds on first use."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import filelock

from dtkit.data.dataset import Dataset
from dtkit.demos import arms, walkers
from dtkit.demos.operators import CanOperator, LiftOperator, SquareOperator
from dtkit.support.errors import DtkitError
from dtkit.support.files import cache_folder

# Each takes a scale.
GENERATED: dict[str, Callable[[float], Dataset]] = {
    "lift-mixed": partial(arms.record, LiftOperator),
    "can-mixed": partial(arms.record, CanOperator),
    "square-mixed": partial(arms.record, SquareOperator),
    "hopper-mixed": partial(walkers.record, "hopper"),
    "walker2d-mixed": partial(walkers.record, "walker2d"),
}
VERSION = 3  # raise it when what is recorded changes, so that cached files are made again


def recorded_file(name: str, scale: float) -> Path:
    path = cache_folder() / "generated" / f"{name}-v{VERSION}-scale-{scale:g}.hdf5"
    if path.exists():
        return path
    try:
        lock = filelock.FileLock(path.with_suffix(".lock")).acquire()
    except OSError as error:
        raise DtkitError(f"Cannot write to the cache: {error}. Set DTKIT_CACHE to another folder.") from error
    with lock:  # a second process waits, and then finds the file
        if not path.exists():
            data = GENERATED[name](scale).labelled(origin="generated", source=name)
            Dataset((replace(each, name=f"demo_{n}") for n, each in enumerate(data)), data.spec).save(path)
    return path
