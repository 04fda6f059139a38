"""What cameras saw. It stays on disk, in one file for each camera of each episode: a film.

A film's name is a digest of its frames, then their number, height and width, as in `3fa9.150x84x112`. It holds raw
bytes, unless it came from a video. Then it is packed as a small video too, which a process unpacks when first needed.
"""

import hashlib
import math
import os
import subprocess
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
from jaxtyping import Float

from dtkit.records.pictures import Frames, Picture, Shape, as_rgb, resized, shape_for
from dtkit.support.errors import DtkitError
from dtkit.support.files import atomic, cache_folder

PACKED = ".mp4"
AS_MP4 = ["-f", "mp4"]  # whatever it holds, since a playlist would make ffmpeg open other files
PACKING = ["-crf", "16", "-preset", "veryfast", "-threads", "1", *AS_MP4]
THUMBNAIL = 21  # pixels a side

_unpacking = threading.Lock()


def film_name(digest: str, steps: int, shape: Shape) -> str:
    return f"{digest}.{steps}x{shape[0]}x{shape[1]}"


def film_digest(film: str) -> str:
    return Path(film).name.partition(".")[0]


@cache
def _sizes(film: str) -> list[int]:
    return [int(size) for size in Path(film).name.split(".")[1].split("x")]


def film_shape(film: str) -> Shape:
    _, height, width = _sizes(film)
    return height, width


def film_path(film: str) -> Path:
    """A film that can be made again has a name in the cache. Any other has a whole path."""
    return cache_folder() / "films" / film


@cache
def _only_copies() -> tempfile.TemporaryDirectory:
    """It lasts as long as the process, and so as long as the episodes that only the process holds."""
    return tempfile.TemporaryDirectory(prefix="dtkit-films-", ignore_cleanup_errors=True)


# Writing


def write_film(film: str, frames: Iterable[np.ndarray]) -> None:
    with atomic(film_path(film)) as draft, draft.open("wb") as file:
        file.writelines(frame.tobytes() for frame in frames)


def _fitted_frames(pictures: Iterable[Any], steps: int, size: int | None, where: str) -> Iterator[Picture]:
    """All in the first one's proportions. One after the last action is dropped."""
    count, shape = 0, None
    for count, picture in enumerate(pictures, 1):
        if count <= steps:
            rgb = as_rgb(picture, where)
            shape = shape or shape_for(rgb.shape, size)
            yield resized(rgb, shape)
    if count == 0 or count not in (steps, steps + 1):
        raise DtkitError(f"{where} has {count} pictures for {steps} steps. Repair or drop the episode.")


def keep_film(pictures: Iterable[Any], steps: int, size: int | None, where: str, *, is_only_copy: bool = False) -> str:
    """Store an episode's pictures one at a time, with a shorter side of `size`, and return the film's name."""
    frames = _fitted_frames(pictures, steps, size, where)
    first = next(frames)
    folder = _only_copies().name if is_only_copy else ""  # the cache may be cleared at any time
    unnamed = os.path.join(folder, f".{uuid.uuid4().hex}")
    write_film(unnamed, chain([first], frames))
    with film_path(unnamed).open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    film = os.path.join(folder, film_name(content, steps, shape_for(first.shape, None)))
    film_path(unnamed).replace(film_path(film))
    return film


def keep_packed(video: bytes, digest: str, steps: int, shape: Shape) -> str:
    """`digest` is of the frames before packing, since encoders and processors pack them differently."""
    film = f"{film_name(digest, steps, shape)}.{hashlib.sha256(video).hexdigest()[:16]}{PACKED}"
    with atomic(film_path(film)) as draft:
        draft.write_bytes(video)
    return film


def pack_film(pictures: Iterable[Any], steps: int, size: int, where: str) -> str:
    """As `keep_film`, for a video's pictures. They lose about two levels in 255, and most of their bytes."""
    import imageio_ffmpeg  # a robot's computer has none

    frames = _fitted_frames(pictures, steps, size, where)
    first = next(frames)
    shape, content = shape_for(first.shape, None), hashlib.sha256()
    options = {"pix_fmt_out": "yuv444p", "quality": None, "macro_block_size": 1, "output_params": PACKING}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "film")
        with closing(imageio_ffmpeg.write_frames(str(path), shape[::-1], codec="libx264", **options)) as writer:
            writer.send(None)
            for frame in chain([first], frames):
                content.update(frame.tobytes())
                writer.send(frame.tobytes())
        return keep_packed(path.read_bytes(), content.hexdigest()[:32], steps, shape)


# Reading


def ffmpeg_reading(path: Path) -> list[str]:
    """The start of a command that reads this video."""
    import imageio_ffmpeg

    return [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-v", "error", *AS_MP4, "-i", str(path.absolute())]


@cache
def _scratch() -> IO[bytes]:
    """It has no name, so it is gone however the process ends. It is in the cache, since /tmp is often memory."""
    return tempfile.TemporaryFile(dir=film_path(""), buffering=0)


@cache
def _unpacked(film: str) -> int:
    """Where its raw bytes start in the scratch file."""
    steps, height, width = _sizes(film)
    start = _scratch().seek(0, os.SEEK_END)
    frames = ["-frames:v", str(steps), "-s", f"{width}x{height}", "-fps_mode", "passthrough"]
    raw = ["-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    command = [*ffmpeg_reading(film_path(film)), *frames, *raw]
    done = subprocess.run(command, stdout=_scratch(), stderr=subprocess.PIPE)
    if _scratch().seek(0, os.SEEK_END) - start != 3 * math.prod(_sizes(film)):
        _scratch().truncate(start)
        raise OSError(done.stderr.decode(errors="replace").strip()[-100:] or "it is cut short")
    return start


def read_into(frame: np.ndarray, film: str, step: int, folder: str) -> None:
    """It is read and not mapped, so that a process never comes to hold a film."""
    path, place = os.path.join(folder, film), step * frame.nbytes
    try:
        if film.endswith(PACKED):
            with _unpacking:
                _scratch().seek(_unpacked(film) + place)
                size = _scratch().readinto(frame)  # type: ignore[attr-defined]
        else:
            with open(path, "rb", buffering=0) as file:
                file.seek(place)
                size = file.readinto(frame.data)
        if size != frame.nbytes:
            raise OSError("it is cut short")
    except OSError as error:
        raise DtkitError(f"{path} cannot be read ({error}). Remove it if it is there, and load again.") from error


def read_frames(films: Sequence[str], steps: Iterable[int], shape: Shape | None = None) -> Frames:
    """One frame of each film, in `shape` or else in the first film's."""
    shape, folder = shape or film_shape(films[0]), str(film_path(""))
    frames = np.empty((len(films), *shape, 3), np.uint8)
    for film, step, frame in zip(films, steps, frames, strict=True):
        if film_shape(film) == shape:
            read_into(frame, film, step, folder)
        else:
            frame[:] = resized(read_frames([film], [step])[0], shape)
    return frames


def thumbnails(film: str, steps: Sequence[int]) -> Float[np.ndarray, "frame value"]:
    """Small enough to compare as rows of numbers."""
    return read_frames([film] * len(steps), steps, (THUMBNAIL, THUMBNAIL)).reshape(len(steps), -1).astype(np.float32)


@cache
def picture_motion(film: str, steps: int) -> Float[np.ndarray, " step"]:
    """The largest change anywhere in the picture, from each step to the next."""
    small = thumbnails(film, range(steps))
    return np.abs(np.diff(small, axis=0, append=small[-1:])).max(1)
