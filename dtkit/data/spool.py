"""Simulator states are most of a dataset, and only video and saving read them. So many of them stay on disk."""

import mmap
import os
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from typing import IO

import numpy as np

from dtkit.records.episodes import Episode, Vector
from dtkit.support.errors import DtkitError

IN_MEMORY = 2**27  # bytes. Beyond it they are mapped, which holds a file open.


def write_states(episodes: Iterable[Episode], file: IO[bytes]) -> list[tuple[Episode, int]]:
    """Returns each episode without its states, and how many numbers they were."""
    rest = []
    for index, episode in enumerate(episodes):
        states = np.zeros(0) if episode.states is None else episode.states
        try:
            file.write(states.astype(float).tobytes())
        except OSError as error:
            raise DtkitError(f"Could not keep the states on disk: {error}. Free space, or set TMPDIR.") from error
        rest.append((replace(episode, states=None), states.size))
        if index % 500 == 0:
            _release(states)
    return rest


def _release(states: np.ndarray) -> None:
    """Pages of a mapped file that have been read would otherwise count as this process's memory."""
    owner: object = states
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and hasattr(owner, "madvise"):
        owner.madvise(mmap.MADV_DONTNEED)


def _numbers(file: IO[bytes]) -> Vector:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return np.frombuffer(file.read()) if size <= IN_MEMORY else np.asarray(np.memmap(file, float, "r"))


def read_states(rest: list[tuple[Episode, int]], file: IO[bytes]) -> list[Episode]:
    """The inverse of `write_states`."""
    parts = np.split(_numbers(file), np.cumsum([size for _, size in rest]))
    return [
        replace(episode, states=part.reshape(len(episode) + 1, -1)) if size else episode
        for (episode, size), part in zip(rest, parts, strict=False)
    ]


def spooled(episodes: Iterable[Episode]) -> list[Episode]:
    """The same episodes, of which only one at a time need have its states in memory."""
    with tempfile.SpooledTemporaryFile(IN_MEMORY) as file:
        return read_states(write_states(episodes, file), file)
