"""What cameras saw. It stays on disk as raw bytes, in one file for each camera of each episode: a film."""

import hashlib
import math
import os
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8
from numpy.typing import DTypeLike
from PIL import Image

from dtkit.errors import DtkitError
from dtkit.files import atomic, cache_folder

SIZE = 84  # pixels a side, as in robomimic
SHAPE = (SIZE, SIZE, 3)

Picture = UInt8[np.ndarray, "height width 3"]
Pictures = UInt8[np.ndarray, "*steps camera height width 3"]


def is_picture(shape: Sequence[int], dtype: DTypeLike) -> bool:
    """Smaller grids of bytes are a game's board, and are better taken as numbers."""
    return np.dtype(dtype) == np.uint8 and len(shape) == 3 and shape[2] == 3 and min(shape[:2]) >= 16


def fitted(picture: Any, where: str) -> Picture:
    """Squeezed to the one size that policies see, in training and in use alike."""
    picture = np.asarray(picture)
    if not is_picture(picture.shape, picture.dtype):
        raise DtkitError(
            f"{where}: a picture is bytes (uint8) shaped (height, width, 3), not {picture.dtype} {picture.shape}."
        )
    if picture.shape == SHAPE:
        return picture
    return np.asarray(Image.fromarray(picture).resize((SIZE, SIZE), Image.Resampling.BILINEAR))


def film_path(film: str) -> Path:
    return cache_folder() / "films" / film


def write_film(film: str, frames: Iterable[np.ndarray]) -> None:
    with atomic(film_path(film)) as draft, draft.open("wb") as file:
        file.writelines(frame.tobytes() for frame in frames)


def keep_film(pictures: Iterable[Any], steps: int, where: str) -> str:
    """Store an episode's pictures one at a time, and return the film's name. One after the last action is dropped."""
    content, count = hashlib.sha256(), 0

    def frames() -> Iterable[Picture]:
        nonlocal count
        for count, picture in enumerate(pictures, 1):
            if count <= steps:
                frame = fitted(picture, where)
                content.update(frame.tobytes())
                yield frame
        if count not in (steps, steps + 1):
            raise DtkitError(f"{where} has {count} pictures for {steps} steps. Repair or drop the episode.")

    unnamed = f".{uuid.uuid4().hex}"
    write_film(unnamed, frames())
    return film_path(unnamed).replace(film_path(content.hexdigest()[:32])).name


def read_frames(
    films: Sequence[str], steps: Sequence[int], shape: tuple[int, ...] = SHAPE, dtype: DTypeLike = np.uint8
) -> np.ndarray:
    """One frame of each film. They are read and not mapped, so that a process never comes to hold them."""
    frames = np.empty((len(films), math.prod(shape)), dtype)
    folder = str(film_path(""))
    for film, step, frame in zip(films, steps, frames, strict=True):
        try:
            with open(os.path.join(folder, film), "rb", buffering=0) as file:
                file.seek(step * frame.nbytes)
                if file.readinto(frame) != frame.nbytes:
                    raise OSError("it is cut short")
        except OSError as error:
            raise DtkitError(f"The film {film} cannot be read ({error}). Clear {folder}, and load again.") from error
    return frames.reshape(-1, *shape)
