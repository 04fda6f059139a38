"""LeRobot's datasets, v2.0 to v3.0: Parquet tables of steps, and MP4 videos of the cameras."""

import io
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np
from PIL import Image

from dtkit.data import arrays, arrow
from dtkit.data.dataset import Dataset
from dtkit.data.hdf5 import MAX_BYTES, MAX_EPISODES
from dtkit.episodes import Episode
from dtkit.errors import DtkitError, check_choice
from dtkit.pictures import Picture, keep_film
from dtkit.progress import progress_bar
from dtkit.tasks import CUSTOM
from dtkit.tasks.task import Task

Fetch = Callable[[str], Path]  # gives a file of the dataset, by its path there
Listing = dict[str, Any]  # what `meta/` says of one episode

REWARD, SUCCESS = "next.reward", "next.success"


def matches(path: Path) -> bool:
    return (path / "meta" / "info.json").is_file()


def _filled(template: str, **values: Any) -> str:
    """A path from the dataset's own template, which may name only files inside it."""
    path = re.sub(r"\{(\w+)(?::(0?\d?d))?\}", lambda field: format(values[field[1]], field[2] or ""), template)
    if Path(path).is_absolute() or ".." in Path(path).parts:
        raise ValueError(f"{path} lies outside the dataset")
    return path


class Store:
    def __init__(self, fetch: Fetch, name: str) -> None:
        self.fetch, self.name = fetch, name
        self.info = json.loads(fetch("meta/info.json").read_bytes())
        self.features: dict[str, dict[str, Any]] = self.info["features"]
        check_choice("LeRobot version", self.info["codebase_version"], ("v2.0", "v2.1", "v3.0"))
        self.shares_files = self.info["codebase_version"] == "v3.0"
        self._table: tuple[str, dict[int, Any]] = "", {}

    def listings(self) -> list[Listing]:
        if not self.shares_files:
            lines = self.fetch("meta/episodes.jsonl").read_text(encoding="utf-8-sig").splitlines()
            return [json.loads(line) for line in lines if line.strip()]
        listed: list[Listing] = []
        for number in count():
            if len(listed) >= self.info["total_episodes"]:
                break
            chunk, file = divmod(number, self.info["chunks_size"])
            table = arrow.parquet(self.fetch(f"meta/episodes/chunk-{chunk:03d}/file-{file:03d}.parquet"))
            listed += table.select([name for name in table.column_names if not name.startswith("stats/")]).to_pylist()
        return listed

    def _path(self, template: str, listing: Listing, group: str, **more: str) -> str:
        if self.shares_files:
            place = {name: listing[f"{group}/{name}"] for name in ("chunk_index", "file_index")}
        else:
            index = listing["episode_index"]
            place = {"episode_index": index, "episode_chunk": index // self.info["chunks_size"]}
        return _filled(self.info[template], **place, **more)

    def steps(self, listing: Listing, columns: list[str]) -> Any:
        """An episode's rows. In v3.0 many share a file, which is read once."""
        path = self._path("data_path", listing, "data")
        if path != self._table[0]:
            table = arrow.parquet(self.fetch(path), ["episode_index", "frame_index", *columns])
            table = table.sort_by([("episode_index", "ascending"), ("frame_index", "ascending")])
            groups = np.unique(table["episode_index"].to_numpy(), return_index=True, return_counts=True)
            self._table = path, {index: table.slice(start, size) for index, start, size in zip(*groups, strict=True)}
        rows = self._table[1].get(listing["episode_index"], ())
        if len(rows) != listing["length"]:
            raise ValueError(
                f"{path} has {len(rows)} of episode {listing['episode_index']}'s {listing['length']} steps"
            )
        return rows

    def video(self, listing: Listing, camera: str) -> Iterator[Picture]:
        path = self.fetch(self._path("video_path", listing, f"videos/{camera}", video_key=camera))
        start = listing.get(f"videos/{camera}/from_timestamp", 0) - 0.5 / self.info["fps"]  # rounding must not skip one
        # As MP4 whatever it holds, since a playlist would make ffmpeg open other files.
        options = {
            "input_params": ["-f", "mp4", "-ss", f"{max(start, 0):.6f}"],
            "output_params": ["-fps_mode", "passthrough"],
        }
        try:
            with closing(imageio_ffmpeg.read_frames(str(path.absolute()), **options)) as reader:
                width, height = next(reader)["size"]
                for frame in islice(reader, listing["length"]):
                    yield np.frombuffer(frame, np.uint8).reshape(height, width, 3)
        except (OSError, RuntimeError) as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise DtkitError(
                f"{path} is missing or damaged ({cause}). Download it again, or leave {camera} out."
            ) from None


def _task(store: Store, keys: Sequence[str] | None) -> Task:
    """Without `keys`, every observation that is not a camera."""
    offered = {key: each for key, each in store.features.items() if key.startswith("observation")}
    cameras = [key for key, each in offered.items() if each["dtype"] in ("video", "image")]
    for key in keys or ():
        check_choice(f"key for {store.name}", key, offered)
    keys = keys or [key for key, each in offered.items() if key not in cameras and each["dtype"] != "string"] or cameras
    named = tuple((key, math.prod(offered[key]["shape"])) for key in keys if key not in cameras)
    chosen = tuple(key for key in keys if key in cameras)
    options = {"control_freq": store.info["fps"]}
    return replace(CUSTOM, options=options, named=named, cameras=chosen, chosen=None if named else ())


def _episode(store: Store, listing: Listing, task: Task) -> Episode:
    where = f"{store.name}, episode {listing['episode_index']}"
    stills = [camera for camera in task.cameras if store.features[camera]["dtype"] == "image"]
    columns = [*task.columns, "action", *filter(store.features.__contains__, (REWARD, SUCCESS))]
    rows = store.steps(listing, [*columns, *stills])
    parts = {name: arrow.to_numpy(rows[name]) for name in columns}

    def pictures(camera: str) -> Iterator[Any]:
        if camera not in stills:
            return store.video(listing, camera)
        return (Image.open(io.BytesIO(cell["bytes"].as_py())).convert("RGB") for cell in rows[camera])

    films = tuple(keep_film(pictures(camera), len(rows), f"{where}: {camera}") for camera in task.cameras)
    episode = arrays.make_episode(
        where,
        arrays.flatten(dict.fromkeys(task.cameras, rows) | parts, task, where),
        parts["action"],
        parts.get(REWARD, np.zeros(len(rows))),
        parts.get(SUCCESS),
        films=films,
        origin="lerobot",
        source=store.name,
        name=f"episode_{listing['episode_index']}",
    )
    return episode if REWARD in parts else arrays.paid_on_success(episode)


def _arranged(episode: Episode, own: Task, task: Task) -> Episode:
    """Several parts are matched to the task's by name."""
    if len(own.columns) == 1 or not task.layout:
        return episode
    parts = {key.removeprefix("observation."): episode.observations[:, at] for key, at in own.columns.items()}
    return replace(episode, observations=arrays.flatten(parts, task, episode.source))


def read_from(fetch: Fetch, name: str, task: Task | None, keys: Sequence[str] | None) -> Dataset:
    try:
        store = Store(fetch, name)
        own = _task(store, keys)
        listings = store.listings()
        width = sum(math.prod(store.features[key]["shape"]) for key in [*own.columns, "action"])
        if not 0 < len(listings) <= MAX_EPISODES or 8 * width * sum(each["length"] for each in listings) > MAX_BYTES:
            raise DtkitError(f"{name} must have 1 to {MAX_EPISODES:,} episodes, in {MAX_BYTES // 2**30} GiB at most.")
        episodes = []
        with progress_bar("Decoding video" if own.cameras else None, len(listings), "episode") as bar:
            for listing in listings:
                episodes.append(_episode(store, listing, own))
                bar.update()
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise DtkitError(f"{name} is not a whole LeRobot dataset ({error!r:.300}). Download it again.") from error
    if task is None or not task.engines:
        return Dataset(episodes, own)
    if own.cameras:
        raise DtkitError(f"The cameras of {name} are not those of {task}. Leave task= out, or those keys.")
    if not store.features.keys() & {REWARD, SUCCESS}:
        raise DtkitError(f"{name} has no rewards, so rollouts in {task} could not be paid alike. Leave task= out.")
    return Dataset(*task.adopt([_arranged(episode, own, task) for episode in episodes], name))


def read(path: Path, task: Task | None, keys: Sequence[str] | None) -> Dataset:
    return read_from(path.joinpath, path.resolve().name, task, keys)
