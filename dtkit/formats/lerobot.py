"""LeRobot's datasets, v2.0 to v3.0: Parquet tables of steps, and MP4 videos of the cameras."""

import io
import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dtkit.data import arrays, arrow
from dtkit.data.dataset import Dataset
from dtkit.data.hdf5 import MAX_BYTES, MAX_EPISODES
from dtkit.formats import downloads, mp4
from dtkit.records.columns import ACTION, Columns, Part
from dtkit.records.episodes import Episode, Mark, stretches
from dtkit.records.films import keep_film
from dtkit.records.pictures import is_picture
from dtkit.support.errors import DtkitError, check_choice
from dtkit.support.progress import progress_bar
from dtkit.tasks.spec import Spec
from dtkit.tasks.task import Recorded

Listing = dict[str, Any]  # what `meta/` says of one episode
Feature = dict[str, Any]  # what it says of one column

NAMES = ["lerobot/<id>"]
VERSIONS = ("v3.0", "v2.1", "v2.0")
INFO, PINNED = "meta/info.json", "lerobot-by-commit"
STATE, REWARD, SUCCESS, TAKEOVER = "observation.state", "next.reward", "next.success", "intervention"


def matches(path: Path) -> bool:
    return (path / INFO).is_file()


def fetch(name: str) -> list[Path]:
    """LeRobot's own store comes first. A download keeps to one commit, and gets its other files as they are read."""
    if not (match := re.fullmatch(r"lerobot/(?:(\w[\w.-]*)/)?(\w[\w.-]*)", name)):
        raise DtkitError(f"A LeRobot name is lerobot/<id>, or lerobot/<owner>/<id> for another's, not {name}.")
    repository = f"{match[1] or 'lerobot'}/{match[2]}"
    home = os.environ.get("HF_LEROBOT_HOME") or Path(os.environ.get("HF_HOME") or "~/.cache/huggingface", "lerobot")
    local, pinned = Path(home, repository).expanduser(), downloads.kept(PINNED, repository)
    if found := [folder for folder in (local, *sorted(pinned.glob("*"))) if matches(folder)]:
        return found[:1]
    for revision in (*VERSIONS, "main"):  # LeRobot reads the tag of its format's version
        try:
            with downloads.asking(name, f"the Hugging Face dataset {repository}", f"put its folder at {local}"):
                commit = Path(downloads.published(repository, INFO, revision).commit_hash).name
            break
        except downloads.NotThere:
            if revision == "main":
                raise
    downloads.from_hub(name, repository, INFO, pinned / commit, commit)
    return [pinned / commit]


class Store:
    """A dataset's files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        is_download = folder.parent.parent.parent == downloads.kept(PINNED)
        self.repository = "/".join(folder.parts[-3:-1]) if is_download else None
        self.name = f"lerobot/{self.repository.removeprefix('lerobot/')}" if self.repository else folder.resolve().name
        self.info = json.loads((folder / INFO).read_bytes())
        check_choice("LeRobot version", self.info["codebase_version"], VERSIONS)
        if (storage := self.info.get("storage_format")) not in (None, "lerobot"):
            raise DtkitError(f"{self.name} is stored as {storage}, and dtkit reads Parquet and MP4. Convert it.")
        self.features: dict[str, Feature] = self.info["features"]
        self.action = "actions" if "actions" in self.features and "action" not in self.features else "action"
        self.shares_files = self.info["codebase_version"] == "v3.0"
        self._episodes_in = lru_cache(2)(self._read_episodes)  # in v3.0 many share a file, which is read once

    def find(self, file: str) -> Path | None:
        """A commit never gains a file, so a note of its absence saves asking again, and works offline."""
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise DtkitError(f"{self.name}: {file} lies outside the dataset. Correct the paths in {INFO}.")
        path, note = self.folder / file, self.folder / f"{file}.absent"
        if self.repository and not note.exists():
            try:
                downloads.from_hub(self.name, self.repository, file, self.folder, self.folder.name)
            except downloads.NotThere:
                note.touch()
        return path if path.is_file() else None

    def file(self, file: str) -> Path:
        if path := self.find(file):
            return path
        remedy = f"To read its newest revision, remove {self.folder}" if self.repository else "Copy it there"
        raise DtkitError(f"{self.folder} lacks {file}. {remedy}.")

    def _lines(self, file: str) -> list[dict[str, Any]]:
        lines = self.file(file).read_text(encoding="utf-8-sig").splitlines()
        return [json.loads(line) for line in lines if line.strip()]

    def listings(self) -> list[Listing]:
        """Every file of them is read, since `total_episodes` may be stale."""
        if not self.shares_files:
            return self._lines("meta/episodes.jsonl")
        listed: list[Listing] = []
        for number in count():
            file = "meta/episodes/chunk-{:03d}/file-{:03d}.parquet".format(*divmod(number, self.info["chunks_size"]))
            if not (path := self.find(file)):
                break
            table = arrow.parquet(path)
            listed += table.select([name for name in table.column_names if not name.startswith("stats/")]).to_pylist()
        if len(listed) < self.info["total_episodes"]:
            raise DtkitError(f"{self.name} lists only {len(listed)} episodes. Add {file}, or correct `total_episodes`.")
        return listed

    def tasks(self) -> dict[int, str]:
        if not self.shares_files and self.find("meta/tasks.jsonl"):
            return {each["task_index"]: each["task"] for each in self._lines("meta/tasks.jsonl")}
        if self.shares_files and (path := self.find("meta/tasks.parquet")):
            table = arrow.parquet(path).to_pydict()
            return dict(zip(table["task_index"], table.get("task") or table.get("__index_level_0__", ()), strict=False))
        return {}

    def _path(self, template: str, listing: Listing, group: str, later: int = 0, **values: Any) -> str:
        size = self.info["chunks_size"]
        if self.shares_files:
            chunk, file = listing[f"{group}/chunk_index"], listing[f"{group}/file_index"] + later
            if later and file == size:
                chunk, file = chunk + 1, 0
            values |= {"chunk_index": chunk, "file_index": file}
        values |= {"episode_index": listing["episode_index"], "episode_chunk": listing["episode_index"] // size}
        return re.sub(r"\{(\w+)(?::(0?\d?d))?\}", lambda at: format(values[at[1]], at[2] or ""), self.info[template])

    def _read_episodes(self, file: str, columns: tuple[str, ...]) -> dict[int, Any]:
        table = arrow.parquet(self.file(file), ["episode_index", "frame_index", *columns])
        table = table.sort_by([("episode_index", "ascending"), ("frame_index", "ascending")])
        groups = np.unique(table["episode_index"].to_numpy(), return_index=True, return_counts=True)
        return {index: table.slice(start, size) for index, start, size in zip(*groups, strict=True)}

    def steps(self, listing: Listing, columns: tuple[str, ...]) -> Any:
        """An episode's rows, with those of `columns` that the table has."""
        index, length = listing["episode_index"], listing["length"]
        file = self._path("data_path", listing, "data")
        rows = self._episodes_in(file, columns).get(index, ())
        if not rows and self.find(following := self._path("data_path", listing, "data", later=1)):
            rows = self._episodes_in(following, columns).get(index, ())  # a file's first may be listed in the last
        if len(rows) != length:
            raise DtkitError(f"{self.name}: {file} has {len(rows)} of episode {index}'s {length} steps. Repair either.")
        return rows

    def video(self, listing: Listing, camera: str) -> tuple[str, float]:
        """Its file, and the second at which the episode starts in it."""
        file = self._path("video_path", listing, f"videos/{camera}", video_key=camera)
        return file, listing.get(f"videos/{camera}/from_timestamp", 0)

    def film(self, listing: Listing, rows: Any, camera: str, size: int, where: str) -> str:
        feature, fps = self.features[camera], self.info["fps"]
        if any(value for name, value in (feature.get("info") or {}).items() if name.endswith("is_depth_map")):
            raise DtkitError(f"{where} holds depth, which dtkit cannot take as a picture. Leave it out of keys=.")
        if feature["dtype"] == "image":
            images = (Image.open(io.BytesIO(cell["bytes"].as_py())) for cell in rows[camera])
            pictures = (each if each.mode[0] in "IF" else each.convert("RGB") for each in images)  # those are depths
            return keep_film(pictures, len(rows), size, where)
        if feature["dtype"] != "video":
            stacked = arrow.to_numpy(rows[camera]).astype(feature["dtype"]).reshape(-1, *feature["shape"])
            return keep_film(stacked, len(rows), size, where)
        file, start = self.video(listing, camera)
        path = self.file(file)
        has_times = "timestamp" in rows.column_names
        times = arrow.to_numpy(rows["timestamp"]) if has_times else arrow.to_numpy(rows["frame_index"]) / fps
        wanted = arrays.column(times, "timestamp", where).astype(float) + start
        return mp4.film(path, wanted, 0.501 / fps, size, where)


def footage(folder: Path, name: str) -> list[tuple[Path, float]]:
    """Each of an episode's videos that is on disk, with the second at which the episode starts in it."""
    store = Store(folder)
    cameras = [key for key, feature in store.features.items() if feature["dtype"] == "video"]
    listings = [each for each in store.listings() if f"episode_{each['episode_index']}" == name]
    videos = [store.video(listing, camera) for listing in listings for camera in cameras]
    return [(path, start) for file, start in videos if (path := store.find(file))]


def _names(feature: Feature) -> list[str]:
    """One for each column, or else none."""

    def flat(names: Any) -> list[Any]:
        if isinstance(names, dict):  # of groups, or of each name's column
            has_places = all(isinstance(place, int) for place in names.values())
            names = sorted(names, key=names.__getitem__) if has_places else list(names.values())
        return [name for each in names for name in flat(each)] if isinstance(names, list) else [names]

    names = flat(feature.get("names"))
    is_text = all(isinstance(name, str) and name for name in names)
    return names if is_text and len(set(names)) == len(names) == math.prod(feature["shape"]) else []


def _declared(store: Store, keys: Sequence[str]) -> Columns:
    """By LeRobot's convention `.pos` is a joint's position, and the action of that name is where it should go."""
    seen = {key: dict.fromkeys(_names(store.features[key]), "number") for key in keys}
    positions = [name for name in seen.get(STATE, ()) if name.endswith(".pos")]
    for name in positions:
        seen[STATE][name] = "position"
    action = {name: ("target", 1, name) if name in positions else 1 for name in _names(store.features[store.action])}
    return Columns.declare({"observation": seen, "action": action})


def _spec(store: Store, keys: Sequence[str] | None) -> Spec:
    """Without `keys`, every observation that is not a camera."""
    offered = {key: each for key, each in store.features.items() if key.startswith("observation")}
    if store.action not in store.features or not (offered or keys):
        raise DtkitError(
            f"{store.name} has the columns {', '.join(store.features)}. dtkit needs `action`, and either "
            "`observation.*` or a choice of the others in keys=."
        )
    offered = offered or store.features
    cameras = [key for key, each in offered.items() if each["dtype"] in ("video", "image") or is_picture(each["shape"])]
    for key in keys or ():
        check_choice(f"key for {store.name}", key, offered)
    keys = keys or [key for key, each in offered.items() if key not in cameras and each["dtype"] != "string"] or cameras
    layout = {key: math.prod(offered[key]["shape"]) for key in keys if key not in cameras}
    task = Recorded("custom", options={"control_freq": store.info["fps"]})
    spec = arrays.without_simulator(task, tuple(layout.items()), [key for key in keys if key in cameras])
    return replace(spec, declared=_declared(store, list(layout)))


def _episode(store: Store, listing: Listing, spec: Spec, tasks: dict[int, str], size: int) -> Episode:
    where = f"{store.name}, episode {listing['episode_index']}"
    numeric = [*spec.slices, store.action, *filter(store.features.__contains__, (REWARD, SUCCESS, TAKEOVER))]
    shown = ["timestamp" if store.features[camera]["dtype"] == "video" else camera for camera in spec.cameras]
    rows = store.steps(listing, tuple(dict.fromkeys([*numeric, *shown, "task_index"])))
    parts = {name: arrow.to_numpy(rows[name]) for name in numeric}
    indices = arrow.to_numpy(rows["task_index"]).ravel().tolist() if "task_index" in rows.column_names else []
    told = dict.fromkeys(indices)
    taken_over = stretches(arrays.flags(parts[TAKEOVER], TAKEOVER, where)) if TAKEOVER in parts else []
    episode = arrays.make_episode(
        where,
        arrays.flatten(dict.fromkeys(spec.cameras) | parts, spec, len(rows), where),
        parts[store.action],
        parts.get(REWARD, np.zeros(len(rows))),
        parts.get(SUCCESS),
        films=tuple(store.film(listing, rows, camera, size, f"{where}: {camera}") for camera in spec.cameras),
        origin="lerobot",
        source=store.name,
        name=f"episode_{listing['episode_index']}",
        task="; ".join(str(tasks.get(index, f"task_{index}")) for index in told),
        masks=tuple(f"task_{index}" for index in told),
        marks=tuple(Mark("takeover", *stretch) for stretch in taken_over),
    )
    return episode if REWARD in parts else arrays.paid_on_success(episode)


def _for_simulator(episodes: list[Episode], own: Spec, spec: Spec, where: str) -> Dataset:
    """Several keys are matched to the task's by name. Columns keep their names, unless it says what they mean."""
    keys = {key.removeprefix("observation."): key for key in own.slices}
    if len(keys) > 1 and spec.layout:
        for index, episode in enumerate(episodes):
            seen = {name: episode.observations[:, own.slices[key]] for name, key in keys.items()}
            episodes[index] = replace(episode, observations=arrays.flatten(seen, spec, len(episode), where))
        keys = {name: keys[name] for name in spec.slices}
    episodes, spec = arrays.adopt(episodes, spec, where)
    if any(part.kind != "number" for part in spec.columns.parts):
        return Dataset(episodes, spec)
    names = [part.name for key in keys.values() for part in own.declared.of_key(key)]
    parts = [Part(ACTION, part.name, "number", 1) for part in own.declared.of_key(ACTION)]
    if len(set(names)) == episodes[0].observations.shape[1]:
        parts += [Part(key, name, "number", 1) for key, at in spec.slices.items() for name in names[at]]
    return Dataset(episodes, replace(spec, declared=Columns(tuple(parts))))


def read(path: Path, spec: Spec | None, keys: Sequence[str] | None, size: int) -> Dataset:
    store = Store(path)
    own, listings, tasks = _spec(store, keys), store.listings(), store.tasks()
    width = sum(math.prod(store.features[key]["shape"]) for key in [*own.slices, store.action])
    if not 0 < len(listings) <= MAX_EPISODES or 8 * width * sum(each["length"] for each in listings) > MAX_BYTES:
        raise DtkitError(f"{path} must have 1 to {MAX_EPISODES:,} episodes, in {MAX_BYTES // 2**30} GiB at most.")
    episodes = []
    with progress_bar("Decoding video" if own.cameras else None, len(listings), "episode") as bar:
        for listing in listings:
            episodes.append(_episode(store, listing, own, tasks, size))
            bar.update()
    if len({mask for episode in episodes for mask in episode.masks}) == 1:
        episodes = [replace(episode, masks=()) for episode in episodes]
    if spec is None or not spec.task.engines:
        return Dataset(episodes, own)
    if own.cameras or spec.cameras:
        raise DtkitError(f"The cameras of {store.name} are not those of {spec}. Leave task= out, or those keys.")
    if not store.features.keys() & {REWARD, SUCCESS}:
        raise DtkitError(
            f"{store.name} has no rewards, so rollouts in {spec} could not be paid alike. Leave task= out."
        )
    return _for_simulator(episodes, own, spec, store.name)
