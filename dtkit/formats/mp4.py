"""A video's frames, found by their times. Counting them goes wrong where rows were trimmed, or the rates differ."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from itertools import repeat
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from jaxtyping import Float

from dtkit.records.films import AS_MP4, PACKING, ffmpeg_reading, film_path, pack_film
from dtkit.records.pictures import Picture
from dtkit.support.errors import DtkitError
from dtkit.support.files import digest, stamp, write_text

Times = Float[np.ndarray, " frame"]  # in seconds


def frame_times(path: Path) -> Times:
    """From the file's packets, with nothing decoded."""
    command = [*ffmpeg_reading(path), "-map", "0:v:0", "-c", "copy", "-f", "framecrc", "-"]
    listed = subprocess.run(command, capture_output=True, text=True, errors="replace")
    tick = re.search(r"#tb 0: (\d+)/(\d+)", listed.stdout)
    ticks = re.findall(r"(?m)^0, *-?\d+, *(\d+),", listed.stdout)  # a packet from before the start is never shown
    if not (tick and ticks):
        raise OSError(f"{path} holds no video: {listed.stderr.strip()[-100:]}")
    return np.sort(np.array(ticks, float)) * int(tick[1]) / int(tick[2])


def _nearest_frames(path: Path, times: Times, wanted: Times, tolerance: float, where: str) -> Iterator[Picture]:
    """One for each of `wanted`. `times` are the file's `frame_times`."""
    nearest = np.searchsorted((times[:-1] + times[1:]) / 2, wanted)
    is_wrong = (np.abs(times[nearest] - wanted) > tolerance) | (np.diff(wanted, prepend=-np.inf) < 0)
    if is_wrong.any():
        raise DtkitError(
            f"{where}: step {is_wrong.argmax()}, at {wanted[is_wrong][0]:.3f} s, is out of order or near no frame "
            f"of {path}. Repair its `timestamp` or the video, or leave that camera out."
        )
    start = max(times[nearest[0]] - 1e-3, 0)  # rounding must not skip the first
    options = {"input_params": [*AS_MP4, "-ss", f"{start:.6f}"], "output_params": ["-fps_mode", "passthrough"]}
    with closing(imageio_ffmpeg.read_frames(str(path.absolute()), **options)) as reader:
        about = next(reader)
        if re.match(r"gray[\df]", about["pix_fmt"]):  # more than a byte, which ffmpeg would flatten
            raise DtkitError(f"{where} holds depth, which dtkit cannot take as a picture. Leave it out of keys=.")
        width, height = about["size"]
        for uses, frame in zip(np.bincount(nearest - nearest[0]), reader, strict=False):
            yield from repeat(np.frombuffer(frame, np.uint8).reshape(height, width, 3), uses)


@lru_cache(16)  # in LeRobot's v3.0, many episodes share a file
def _times_of(path: Path, version: str) -> Times:
    return frame_times(path)


def film(path: Path, wanted: Times, tolerance: float, size: int, where: str) -> str:
    """Of the frames at those times. A note in the cache spares decoding an untouched file again."""
    version = stamp(path)
    note = film_path(digest([version, wanted.tolist(), tolerance, size, PACKING]))
    if not (note.exists() and film_path(note.read_text()).is_file()):
        pictures = _nearest_frames(path, _times_of(path, version), wanted, tolerance, where)
        write_text(note, pack_film(pictures, len(wanted), size, where))
    return note.read_text()
