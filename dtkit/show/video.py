"""Clips of any episode, recorded or rolled out."""

import base64
import io
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
from PIL import Image, ImageDraw

from dtkit.data.dataset import Dataset
from dtkit.errors import DtkitError, check_choice
from dtkit.files import PathLike, atomic
from dtkit.sim.rendering import MAX_SIZE

SLOWEST_FPS, FASTEST_FPS = 8, 25
HOLD_SECONDS = 0.7  # on the last frame, so that the outcome can be seen before the loop restarts


@dataclass(frozen=True, repr=False)
class Clip:
    mp4: bytes
    fps: float
    speed: int  # 1 is real time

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


def _captioned(frame: np.ndarray, text: str) -> np.ndarray:
    image = Image.fromarray(frame)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, image.width, 20), fill=(32, 36, 44))
    draw.text((6, 2), text, fill="white", font_size=13)
    return np.asarray(image)


def clip(
    data: Dataset,
    episodes: int | Sequence[int] = 0,
    *,
    labels: Sequence[str] | None = None,
    size: int = 256,
    max_frames: int | None = None,
) -> Clip:
    """Episodes of a dataset, by index, side by side and in step. One longer than `max_frames` allows is sped up."""
    if size not in range(64, MAX_SIZE + 1, 2):
        raise DtkitError(f"size must be an even number of pixels from 64 to {MAX_SIZE}, not {size!r}.")
    indices = np.atleast_1d(episodes)
    if not (isinstance(data, Dataset) and len(indices) and set(indices) <= set(range(-len(data), len(data)))):
        raise DtkitError(f"clip() takes a dataset and indices of its episodes, not {data!r} and {episodes!r}.")
    chosen = data[indices]
    states = [data.spec.states_of(episode) for episode in chosen]
    seconds = data.spec.step_seconds
    last = max(map(len, states)) - 1
    max_frames = max_frames or data.spec.clip_frames
    stride = max(math.ceil(last / max_frames), round(1 / (FASTEST_FPS * seconds)), 1)
    speed = math.ceil(SLOWEST_FPS * stride * seconds)
    times = np.append(np.arange(0, last, stride), last)
    panels = []
    for episode, rows, label in zip(chosen, states, labels or [""] * len(chosen), strict=True):
        steps, repeats = np.unique(times.clip(max=len(rows) - 1), return_inverse=True)
        frames = data.spec.render(rows[steps], episode.scene, size)
        succeeded = np.append(False, episode.successes)  # a step's success belongs to the state after it
        hurried = f"{speed}x speed" if speed > 1 else ""
        notes = [[label, f"step {step}", hurried, "success" if succeeded[step] else ""] for step in steps]
        captioned = [
            _captioned(frame, "   ".join(filter(None, note))) for frame, note in zip(frames, notes, strict=True)
        ]
        panels.append(np.array(captioned)[repeats])
    fps, movie = speed / (stride * seconds), list(np.concatenate(panels, 2))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "clip.mp4"
        options = ["-preset", "veryfast", "-crf", "24", "-movflags", "+faststart"]
        movie += movie[-1:] * round(HOLD_SECONDS * fps)
        imageio.mimwrite(path, movie, fps=fps, quality=None, macro_block_size=2, output_params=options)
        return Clip(path.read_bytes(), fps, speed)
