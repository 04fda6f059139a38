"""Pictures of episodes: films for a policy's cameras, and frames for a clip."""

import hashlib
import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from unittest.mock import patch

import gymnasium
import loky
import numpy as np
from jaxtyping import Int
from PIL import Image, ImageOps

from dtkit.records.episodes import Episode
from dtkit.records.films import film_name, film_path, read_frames, write_film
from dtkit.records.pictures import SHIFTS, Frames
from dtkit.support.errors import DtkitError, NoVideo, check_choice
from dtkit.support.files import digest
from dtkit.support.progress import progress_bar
from dtkit.support.workers import Pool
from dtkit.tasks.gym import Gym
from dtkit.tasks.spec import Spec
from dtkit.tasks.task import View

RENDERER = 1  # raise it when pictures change. Stored policies would then see other ones, so it needs a migration.
WORTH_PROCESSES = 4000  # frames

Moments = Int[np.ndarray, " frame"]  # an episode's length stands for its end


def _films(episode: Episode, spec: Spec) -> tuple[str, ...]:
    if episode.states is None:
        raise NoVideo("This episode has neither pictures nor simulator states to render them from.")
    states = hashlib.sha256(episode.states[: len(episode)].tobytes()).hexdigest()
    scene = [states, episode.scene, spec.task.env, spec.task.options, spec.look, RENDERER, version("mujoco")]
    return tuple(film_name(digest([*scene, camera]), len(episode), spec.look.shape) for camera in spec.cameras)


def _film(job: tuple[Episode, Spec]) -> None:
    episode, spec = job
    assert episode.states is not None
    states = episode.states[: len(episode), None]
    seeds = [zlib.crc32(state.tobytes()) for state in states]  # of each frame's own shifts
    for film, camera in zip(episode.films, spec.cameras, strict=True):
        each = zip(states, seeds, strict=True)
        write_film(film, (spec.sense(camera, state, episode.scene, seed) for state, seed in each))


def filmed(episodes: Sequence[Episode], spec: Spec, *, is_shifted: bool = False) -> list[Episode]:
    """The same episodes, each with a film for each of the task's cameras. Only what the cache lacks is rendered."""
    if not spec.cameras:
        return list(episodes)
    spec = spec.in_look(shifts=SHIFTS) if is_shifted and spec.has_looks else spec
    named = [episode if episode.films else replace(episode, films=_films(episode, spec)) for episode in episodes]
    jobs = [
        (episode, spec)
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


def frames(episode: Episode, spec: Spec, steps: Moments, size: int, camera: View = None) -> Frames:
    """From its states, or else by playing it again, or else from its own film."""
    video = spec.task.video
    states = video.states_of(episode)
    if video.render and states is not None:
        return video.render(states[steps.clip(max=len(states) - 1)], episode.scene, size, camera)
    if isinstance(spec.task, Gym) and episode.seed is not None:
        if camera is not None:
            raise DtkitError(f"{spec} chooses its own view. Leave camera= out.")
        with spec.selecting(spec.task.build(spec.engine(), len(episode), "rgb_array")) as env:
            return _replayed(env, episode, set(steps.tolist()), size)
    if not episode.films:
        raise NoVideo(f"This episode of {spec} has no simulator states or pictures, so there is nothing to render.")
    check_choice("camera", camera or spec.cameras[0], spec.cameras)
    film = episode.films[spec.cameras.index(str(camera or spec.cameras[0]))]
    pictures = read_frames([film] * len(steps), steps.clip(max=len(episode) - 1).tolist())
    return np.array([ImageOps.pad(Image.fromarray(picture), (size, size)) for picture in pictures])


def _replayed(env: gymnasium.Env, episode: Episode, wanted: set[int], size: int) -> Frames:
    """The environment's own `render()`, as it takes the episode's actions again from the episode's seed."""
    observation, _ = env.reset(seed=episode.seed)
    drawn = []
    for step in range(len(episode) + 1):
        if step < len(episode) and not np.allclose(observation, episode.observations[step], 1e-3, 1e-3):
            raise NoVideo("The environment did not repeat the episode. Draw all its randomness from self.np_random.")
        if step in wanted:
            drawn.append(_own_frame(env, size))
        if step < len(episode):
            observation, *_ = env.step(episode.actions[step])
    return np.stack(drawn)


def _own_frame(env: gymnasium.Env, size: int) -> np.ndarray:
    try:
        picture = Image.fromarray(np.asarray(env.render(), np.uint8)).convert("RGB")
    except (NotImplementedError, TypeError, ValueError, gymnasium.error.Error) as error:
        raise NoVideo(f"For video, the environment's render() must return an RGB array ({error!r}).") from error
    return np.asarray(ImageOps.pad(picture, (size, size)))
