"""The labeller: a recording's joints and video under one cursor, and keys that write its labels."""

import base64
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np
import pandas as pd
import traitlets

from dtkit.data import labels
from dtkit.data.dataset import Dataset
from dtkit.formats import lerobot
from dtkit.formats.mp4 import AS_MP4
from dtkit.records.columns import ACTION
from dtkit.records.episodes import Episode, Mark
from dtkit.reviewing import review as reviewed
from dtkit.show import markup
from dtkit.show.video import clip
from dtkit.show.widgets import Widget, static_html
from dtkit.support.errors import DtkitError, NoVideo
from dtkit.support.files import PathLike
from dtkit.support.progress import is_watched

POINTS = 500  # along a curve
ROWS = 40
HEIGHT = 240  # of each camera, in pixels
IN_A_REPORT = 4  # episodes


def _transcoded(videos: list[tuple[Path, float]], seconds: float) -> bytes:
    """One above another, as H.264, which every browser plays."""
    inputs = [word for path, start in videos for word in (*AS_MP4, "-ss", start, "-t", seconds, "-i", path.absolute())]
    width = 4 * HEIGHT // 3
    scaled = "".join(f"[{index}:v]scale={width}:-2[v{index}];" for index in range(len(videos)))
    stacked = "".join(f"[v{index}]" for index in range(len(videos))) + f"vstack={len(videos)}"
    graph = ["-filter_complex", scaled + stacked] if len(videos) > 1 else ["-vf", f"scale={width}:-2"]
    with tempfile.TemporaryDirectory() as folder:
        output = ["-an", "-pix_fmt", "yuv420p", "-preset", "veryfast", "-crf", 27, "-g", 10, Path(folder) / "clip.mp4"]
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-v", "error", *inputs, *graph, *output]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise NoVideo(f"Its video cannot be read from {', '.join(path.name for path, _ in videos)}.")
        return (Path(folder) / "clip.mp4").read_bytes()


def _video(data: Dataset, place: int, source: Path | None) -> dict[str, str]:
    videos = lerobot.footage(source, data[place].name) if source and lerobot.matches(source) else []
    try:
        if videos:
            mp4 = _transcoded(videos, len(data[place]) * data.spec.task.video.step_seconds)
        elif data[place].films or data.has_simulator:
            mp4 = clip(data, place, captions=False).mp4
        else:
            raise NoVideo("This recording has no video.")
    except NoVideo as reason:
        return {"fault": str(reason)}
    return {"video": base64.b64encode(mp4).decode()}


def _columns(data: Dataset, episode: Episode) -> dict[str, list[np.ndarray]]:
    """A command shares the row of the reading with its name."""
    rows = {
        name: [each]
        for name, each in zip(data.spec.names(len(episode.observations.T)), episode.observations.T, strict=True)
    }
    for name, each in zip(data.column_names[ACTION], episode.actions.reshape(len(episode), -1).T, strict=True):
        rows.setdefault(name, [np.zeros(0)]).append(each)
    return rows


def _ranges(data: Dataset) -> dict[str, tuple[float, float]]:
    """Of each row, so that every episode is drawn to one scale."""
    each = [_columns(data, episode) for episode in data[:: 1 + len(data) // 200]]
    values = {name: np.concatenate([part for rows in each for part in rows[name]]) for name in each[0]}
    return {name: (float(column.min()), float(column.max())) for name, column in values.items()}


class Labeller(Widget):
    """The file is the only record of the labels. The page shows a label once the file holds it."""

    _esm = str(markup.asset("labeller.js"))
    _css = str(markup.asset("labeller.css"))
    settings = traitlets.Dict().tag(sync=True)

    def __init__(self, data: Dataset, path: Path, review: pd.DataFrame, source: Path | None) -> None:
        self.data, self.path, self.review, self.source = data, path, review, source
        self.ranges = _ranges(data)
        self.is_live = is_watched()
        order = np.argsort(-review.doubt.to_numpy(), kind="stable").tolist()
        listed = [[place, data[place].name or str(place), review.reasons.iloc[place]] for place in order]
        super().__init__(settings={"episodes": listed, "seconds": data.spec.task.video.step_seconds, "file": path.name})
        self.on_msg(lambda widget, message, buffers: self.send(self.answer(**message)))

    def marks(self) -> dict[int, list[Mark]]:
        """The file's, and the take-overs that were recorded."""
        found = {
            place: [mark for mark in each.marks if mark.label == "takeover"] for place, each in enumerate(self.data)
        }
        if self.path.exists():
            for place, mark in labels.marks_in(labels.read_sheet(self.path), self.data, self.path).values():
                found[place].append(mark)
        return {place: marks for place, marks in found.items() if marks}

    def episode(self, place: int) -> dict[str, Any]:
        episode = self.data[place]
        steps = np.unique(np.linspace(0, len(episode) - 1, POINTS, dtype=int))

        def row(name: str, parts: list[np.ndarray], low: float, high: float) -> dict[str, Any]:
            picked = [part[steps] if len(part) else part for part in parts]
            heights = [(100 * (part - low) / (high - low or 1)).round().astype(int).tolist() for part in picked]
            return {"name": name, "low": low, "high": high, "heights": heights}

        rows = [row(name, parts, *self.ranges[name]) for name, parts in _columns(self.data, episode).items()]
        rows = [row("Progress", [self.review.progress.iloc[place]], 0, 1), *rows[:ROWS]]
        about = {"place": place, "length": len(episode), "steps": steps.tolist(), "rows": rows}
        return about | {"hidden": max(len(self.ranges) - ROWS, 0)} | _video(self.data, place, self.source)

    def answer(self, place: int, add: Any = (), remove: Any = (), wants: str = "marks") -> dict[str, Any]:
        """To one of the page's requests."""
        try:
            if add or remove:
                labels.rewrite(self.path, self.data, place, map(Mark._make, add), map(Mark._make, remove))
            return {"episode": self.episode(place)} if wants == "episode" else {"marks": self.marks()}
        except DtkitError as error:
            return {"fault": "Not saved. " * bool(add or remove) + str(error).replace(str(self.path), self.path.name)}

    def _repr_html_(self) -> str:
        """The most doubtful episodes, to look at. It needs no kernel, and cannot label."""
        listed = self.settings["episodes"][: 1 if self.is_live else IN_A_REPORT]
        answers = [self.answer(0), *(self.answer(place, wants="episode") for place, *_ in listed)]
        return static_html("labeller", settings=self.settings | {"episodes": listed}, answers=answers)

    def __repr__(self) -> str:
        return f"Labeller({self.path.name})"


def labeller(data: Dataset, labels: PathLike, *, review: pd.DataFrame | None = None, source: Any = None) -> Labeller:
    """Label `data` into the CSV file `labels`, the most doubtful episodes first.

    `source` is the LeRobot folder that it came from, whose videos then play at a size that a person can judge.
    """
    if not (isinstance(data, Dataset) and len(data)) or data.rule:
        raise DtkitError(f"labeller() takes a dataset as it was loaded, before relabel(), not {data!r:.80}.")
    review = reviewed(data) if review is None else review
    if len(review) != len(data):
        raise DtkitError(f"The review has {len(review)} rows, and the data {len(data)} episodes. Review this data.")
    folder = Path(source).expanduser() if isinstance(source, str | Path) else None
    return Labeller(data, Path(labels).expanduser().absolute(), review, folder)
