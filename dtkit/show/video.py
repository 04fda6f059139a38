"""Clips of any episode, recorded or rolled out."""

import base64
import io
import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
from jaxtyping import Int
from PIL import Image, ImageDraw

from dtkit.data import filming
from dtkit.data.dataset import Dataset
from dtkit.records.episodes import Episode
from dtkit.sim.rendering import MAX_SIZE
from dtkit.support.errors import DtkitError, check_choice, check_count
from dtkit.support.files import PathLike, atomic

FASTEST_FPS = 25
MAX_FRAMES = 1000
HOLD_SECONDS = 0.7  # on the last frame, so that the outcome can be seen before the loop restarts


@dataclass(frozen=True, repr=False)
class Clip:
    mp4: bytes
    fps: float

    def save(self, path: PathLike) -> Path:
        """As MP4 or GIF, by the name's ending."""
        path = Path(path).expanduser()
        check_choice("video type", path.suffix.lower(), (".mp4", ".gif"))
        with atomic(path) as draft:
            if path.suffix.lower() == ".mp4":
                draft.write_bytes(self.mp4)
            else:
                with imageio.get_reader(io.BytesIO(self.mp4), format="mp4") as frames:  # type: ignore[arg-type]
                    imageio.mimwrite(draft, list(frames.iter_data()), duration=1000 / self.fps, loop=0)
        return path

    def _repr_html_(self) -> str:
        source = f"data:video/mp4;base64,{base64.b64encode(self.mp4).decode()}"
        return f'<video src="{source}" autoplay loop muted playsinline controls style="max-width:100%"></video>'


def caption(episode: Episode, step: int, label: str, speed: float) -> str:
    """A step's success belongs to the state after it. It stays on show, since frames may skip it or it may not last."""
    notes = [label, f"step {step}", f"{speed:g}x speed" * (speed != 1)]
    if episode.successes[:step].any():
        notes.append(f"success at {episode.successes.argmax() + 1}")
    return "   ".join(filter(None, notes))


def _captioned(frame: np.ndarray, text: str) -> np.ndarray:
    """The picture shrinks to make room, so that the text hides none of it."""
    size = len(frame)
    line = max(20, size // 16)
    image = Image.new("RGB", (size, size), (32, 36, 44))
    image.paste(Image.fromarray(frame).resize((size - line, size - line)), (line // 2, line))
    draw = ImageDraw.Draw(image)
    fitting = min(0.65 * line, 2 * image.width / len(text))
    draw.text((line // 4, line // 2), text, fill="white", font_size=round(fitting), anchor="lm")
    return np.asarray(image)


def _encoded(frames: list[np.ndarray], fps: float) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "clip.mp4"
        options = ["-preset", "veryfast", "-crf", "24", "-movflags", "+faststart"]
        imageio.mimwrite(path, frames, fps=fps, quality=None, macro_block_size=2, output_params=options)
        return path.read_bytes()


def clip(
    data: Dataset,
    episodes: int | Sequence[int] = 0,
    *,
    labels: Sequence[str] | None = None,
    size: int = 256,
    camera: str | Mapping[str, float] | None = None,
    captions: bool = True,
    speed: float = 1,
    max_frames: int = MAX_FRAMES,
) -> Clip:
    """Episodes of a dataset, by index, side by side and in step. Fewer frames make it coarser, never faster."""
    if size not in range(64, MAX_SIZE + 1, 2):
        raise DtkitError(f"size must be an even number of pixels from 64 to {MAX_SIZE}, not {size!r}.")
    if not (isinstance(speed, Real) and 0.05 <= speed <= 100):
        raise DtkitError(f"speed must be from 0.05 to 100, where 1 is real time, not {speed!r}.")
    check_count("max_frames", max_frames)
    indices = np.atleast_1d(episodes)
    if not (isinstance(data, Dataset) and len(indices) and set(indices) <= set(range(-len(data), len(data)))):
        raise DtkitError(f"clip() takes a dataset and indices of its episodes, not {data!r} and {episodes!r}.")
    chosen = data[indices]
    if labels is not None and len(labels) != len(chosen):
        raise DtkitError(f"Give a label for each of the {len(chosen)} episodes, not {labels!r}.")
    seconds = data.spec.task.video.step_seconds / speed
    last = max(map(len, chosen))
    stride = max(math.ceil(last / max_frames), round(1 / (FASTEST_FPS * seconds)), 1)
    times: Int[np.ndarray, " frame"] = np.append(np.arange(0, last, stride), last)

    panels = []
    for episode, label in zip(chosen, labels or [""] * len(chosen), strict=True):
        steps, repeats = np.unique(times.clip(max=len(episode)), return_inverse=True)
        frames = filming.frames(episode, data.spec, steps, size, camera)
        if captions:
            texts = [caption(episode, step, label, speed) for step in steps]
            frames = np.array(list(map(_captioned, frames, texts)))
        panels.append(frames[repeats])
    fps, movie = 1 / (stride * seconds), list(np.concatenate(panels, 2))
    return Clip(_encoded(movie + movie[-1:] * round(HOLD_SECONDS * fps), fps), fps)
