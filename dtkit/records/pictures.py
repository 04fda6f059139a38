"""What cameras saw. It stays on disk as raw bytes, in one file for each camera of each episode: a film."""

import hashlib
import math
import os
import tempfile
import uuid
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8
from numpy.typing import DTypeLike
from PIL import Image

from dtkit.support.errors import DtkitError
from dtkit.support.files import atomic, cache_folder

SIZE = 84  # pixels a side, as in robomimic
SHAPE = (SIZE, SIZE, 3)
CHANNELS = (1, 3, 4)  # grey, RGB and RGBA
PIXELS = "pixels"  # the key of an observation that is one picture

Picture = UInt8[np.ndarray, "height width 3"]
Frames = UInt8[np.ndarray, "frame height width 3"]
Pictures = UInt8[np.ndarray, "*steps camera height width 3"]


def is_picture(shape: Sequence[int]) -> bool:
    """Or a stack of them. Smaller grids are a game's board or a few observations, and are better taken as numbers."""
    has_channels = len(shape) == 3 and (shape[0] in CHANNELS or shape[2] in CHANNELS)
    return len(shape) > 1 and sorted(shape)[-2] >= (16 if has_channels else 32)


def _as_rgb(given: np.ndarray, where: str) -> Picture:
    picture = np.moveaxis(given, 0, 2) if given.ndim == 3 and given.shape[0] in CHANNELS else np.atleast_3d(given)
    channels = picture.shape[2] if picture.ndim == 3 and min(picture.shape[:2]) >= 16 else 0
    if channels == 4 and np.ptp(picture[..., 3]) == 0:  # or else the fourth is a depth, or one more frame
        picture, channels = picture[..., :3], 3
    if picture.dtype == np.uint8 and channels in (1, 3):
        return picture.repeat(3, 2) if channels == 1 else picture
    if picture.dtype.kind == "f" and channels == 3 and picture.min() >= 0 and picture.max() <= 1:
        scaled = 255 * picture
        return np.rint(scaled, out=scaled).astype(np.uint8)
    raise DtkitError(
        f"{where} holds {given.dtype} {given.shape}, which dtkit cannot take as a picture. That is bytes (uint8) in "
        "grey, RGB or opaque RGBA, or colour in floats from 0 to 1. It is never depth, or a stack of frames. "
        "Convert it, flatten it or leave it out."
    )


def fitted(picture: Any, where: str) -> Picture:
    """In colour, and squeezed to the one size that policies see, in training and in use alike."""
    rgb = _as_rgb(np.asarray(picture), where)
    if rgb.shape == SHAPE:
        return rgb
    if rgb.flags.c_contiguous:
        image = Image.fromarray(rgb)
    else:  # LeRobot's have their channels first, which Pillow reads several times sooner one by one
        image = Image.merge("RGB", [Image.fromarray(rgb[..., channel]) for channel in range(3)])
    return np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR))


def film_path(film: str) -> Path:
    """A film that can be made again has a name in the cache. Any other has a whole path."""
    return cache_folder() / "films" / film


@cache
def _only_copies() -> tempfile.TemporaryDirectory:
    """It lasts as long as the process, and so as long as the episodes that only the process holds."""
    return tempfile.TemporaryDirectory(prefix="dtkit-films-", ignore_cleanup_errors=True)


def write_film(film: str, frames: Iterable[np.ndarray]) -> None:
    with atomic(film_path(film)) as draft, draft.open("wb") as file:
        file.writelines(frame.tobytes() for frame in frames)


def keep_film(pictures: Iterable[Any], steps: int, where: str, *, is_only_copy: bool = False) -> str:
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

    folder = _only_copies().name if is_only_copy else ""  # the cache may be cleared at any time
    unnamed = os.path.join(folder, f".{uuid.uuid4().hex}")
    write_film(unnamed, frames())
    film = os.path.join(folder, content.hexdigest()[:32])
    film_path(unnamed).replace(film_path(film))
    return film


def read_frames(
    films: Sequence[str], steps: Sequence[int], shape: tuple[int, ...] = SHAPE, dtype: DTypeLike = np.uint8
) -> np.ndarray:
    """One frame of each film. They are read and not mapped, so that a process never comes to hold them."""
    frames = np.empty((len(films), math.prod(shape)), dtype)
    folder = str(film_path(""))
    for film, step, frame in zip(films, steps, frames, strict=True):
        path = os.path.join(folder, film)
        try:
            with open(path, "rb", buffering=0) as file:
                file.seek(step * frame.nbytes)
                if file.readinto(frame) != frame.nbytes:
                    raise OSError("it is cut short")
        except OSError as error:
            raise DtkitError(f"{path} cannot be read ({error}). Remove it if it is there, and load again.") from error
    return frames.reshape(-1, *shape)
