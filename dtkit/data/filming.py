"""Films for episodes that have only states, by the renderer that rollouts use."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from unittest.mock import patch

import loky

from dtkit.episodes import Episode
from dtkit.files import digest
from dtkit.pictures import film_path, write_film
from dtkit.progress import progress_bar
from dtkit.tasks.task import Task
from dtkit.workers import Pool

LOOK = 1  # raise it when pictures change. Stored policies would then see other ones, so it needs a migration.
WORTH_PROCESSES = 4000  # frames
PIECE = 100  # frames in memory at once


def _films(episode: Episode, task: Task) -> tuple[str, ...]:
    states = hashlib.sha256(task.states_of(episode)[: len(episode)].tobytes()).hexdigest()
    scene = [states, episode.scene, task.env, task.options, LOOK, version("mujoco")]
    return tuple(digest([*scene, camera]) for camera in task.cameras)


def _film(job: tuple[Episode, Task]) -> None:
    episode, task = job
    states = task.states_of(episode)[: len(episode)]
    for film, camera in zip(episode.films, task.cameras, strict=True):
        pieces = (states[first : first + PIECE] for first in range(0, len(states), PIECE))
        write_film(film, (task.photograph(piece, episode.scene, camera) for piece in pieces))


def filmed(episodes: Sequence[Episode], task: Task) -> list[Episode]:
    """The same episodes, each with a film for each of the task's cameras. Only what the cache lacks is rendered."""
    if not task.cameras:
        return list(episodes)
    named = [episode if episode.films else replace(episode, films=_films(episode, task)) for episode in episodes]
    jobs = [
        (episode, task)
        for episode, given in zip(named, episodes, strict=True)
        if not given.films and not all(film_path(film).exists() for film in episode.films)
    ]
    frames = sum(len(episode) for episode, _ in jobs)
    processes = frames >= WORTH_PROCESSES and loky.cpu_count() > 1
    with (
        patch.dict(os.environ, {"LP_NUM_THREADS": "0"} if processes else {}),  # Mesa's own threads would share cores
        Pool(loky.cpu_count() if processes else 1, processes=processes) as pool,
        progress_bar("Rendering" if jobs else None, frames, "frame") as bar,
    ):
        for (episode, _), outcome in pool.run([_film], jobs):
            outcome.result()
            bar.update(len(episode))
    return named
