"""Loaded datasets, kept as flat arrays under a hash of their file's content."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

import dtkit
from dtkit.data.dataset import Dataset
from dtkit.data.spool import read_states, write_states
from dtkit.records.episodes import ARRAYS, Episode
from dtkit.records.films import film_path
from dtkit.records.rewards import describe_rule, restore_rule
from dtkit.support.errors import DtkitError
from dtkit.support.files import atomic, cache_folder, digest, stamp, write_text
from dtkit.tasks.finding import restore_spec

FORMAT = 6  # raise it when a reader's result changes
TENSORS = [name for name in ARRAYS if name != "states"]  # those have a file of their own


def _store(data: Dataset, path: Path) -> None:
    with atomic(path.with_suffix(".states")) as draft, draft.open("wb") as file:
        tensors = {"states.sizes": np.array([size for _, size in write_states(data, file)])}
    for name in TENSORS:
        parts = [getattr(episode, name) for episode in data]
        tensors[f"{name}.sizes"] = np.array([0 if part is None else len(part) for part in parts])
        tensors[name] = np.concatenate([part for part in parts if part is not None] or [np.zeros(0)])
    header = [data.spec.describe(), data.rule and describe_rule(data.rule), [episode.labels for episode in data]]
    with atomic(path) as draft:
        save_file(tensors, draft, {"header": json.dumps(header)})


def _fetch(path: Path) -> Dataset:
    with safe_open(path, "np") as file:
        spec, rule, labels = json.loads(file.metadata()["header"])
        parts = {name: np.split(file.get_tensor(name), file.get_tensor(f"{name}.sizes").cumsum()) for name in TENSORS}
        sizes = file.get_tensor("states.sizes").tolist()
    if not all(film_path(film).exists() for label in labels for film in label["films"]):
        raise OSError("Its films have left the cache.")
    episodes = (
        Episode.from_parts(label, **{name: parts[name][index] for name in TENSORS if len(parts[name][index])})
        for index, label in enumerate(labels)
    )
    with path.with_suffix(".states").open("rb") as states:
        if os.fstat(states.fileno()).st_size != 8 * sum(sizes):
            raise OSError("The cached states are cut short.")
        whole = read_states(list(zip(episodes, sizes, strict=True)), states)
    return Dataset(whole, restore_spec(spec), rule and restore_rule(rule))


class Cache:
    """Nothing is written until `keep`, so a load that is refused leaves the disk as it was."""

    def __init__(self) -> None:
        self.folder = cache_folder() / "arrays"
        self._entries: dict[Path, Dataset] = {}
        self._hashes: dict[Path, str] = {}

    def _content(self, path: Path) -> str:
        """Image files run to many gigabytes, so a file that has not been touched is not hashed twice."""
        note = self.folder / stamp(path)
        if note.exists():
            return note.read_text()
        with path.open("rb") as file:
            self._hashes[note] = hashlib.file_digest(file, "sha256").hexdigest()
        return self._hashes[note]

    def get(self, path: Path, settings: object, read: Callable[[], Dataset]) -> Dataset:
        """`read()`, or its result for an earlier file with the same bytes and `settings`."""
        key = digest([self._content(path), settings, FORMAT, dtkit.__version__, version("mujoco")])
        entry = self.folder / f"{key}.safetensors"
        with suppress(OSError, SafetensorError):
            return _fetch(entry)
        self._entries[entry] = read()
        return self._entries[entry]

    def keep(self) -> None:
        with suppress(DtkitError):  # a full or read-only cache costs time, not the data
            for entry, data in self._entries.items():
                _store(data, entry)
            for note, content in self._hashes.items():
                write_text(note, content)
