"""dtkit's own files: robomimic's format, with what that lacks kept under `dtkit` names."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtkit.data import hdf5
from dtkit.data.arrays import check_lengths, column
from dtkit.data.spool import spooled
from dtkit.records.columns import FLAT
from dtkit.records.episodes import Episode
from dtkit.records.films import PACKED, film_digest, film_path, film_shape, keep_packed, read_frames
from dtkit.records.pictures import SIZES, WIDEST
from dtkit.records.rewards import Dense, Named, Paying, Rule, describe_rule, restore_rule
from dtkit.support.errors import DtkitError
from dtkit.support.files import atomic
from dtkit.tasks.arms import env_args
from dtkit.tasks.arms.arm import Arm
from dtkit.tasks.finding import restore_spec
from dtkit.tasks.spec import Spec

FORMAT = 3
PATHS = {"actions": "actions", "rewards": "rewards", "dense": "dtkit/dense", "successes": "dtkit/successes"}
VIDEOS = "dtkit/videos"  # the bytes of an MP4, for each camera that came from one


def is_ours(file: h5py.File) -> bool:
    return "dtkit" in file["data"].attrs


def _checksum(episode: Episode) -> int:
    return zlib.crc32(episode.rewards.astype(float).tobytes())


def _write_film(demo: h5py.Group, camera: str, film: str, steps: int) -> None:
    if film.endswith(PACKED):
        content = film_path(film).read_bytes()
        video = demo.create_dataset(f"{VIDEOS}/{camera}", data=np.frombuffer(content, np.uint8))
        video.attrs.update({"shape": film_shape(film), "digest": film_digest(film), "checksum": zlib.crc32(content)})
        return
    pictures = demo.create_dataset(f"obs/{camera}", (steps, *film_shape(film), 3), np.uint8)
    for step in range(steps):
        pictures[step] = read_frames([film], [step])[0]


def _read_film(demo: h5py.Group, camera: str, steps: int) -> str | None:
    """None where the pictures follow from the states."""
    if f"{VIDEOS}/{camera}" not in demo:
        return hdf5.film(demo, f"obs/{camera}", None) if f"obs/{camera}" in demo else None
    video = hdf5.array(demo, f"{VIDEOS}/{camera}")
    hdf5.check_size([video])
    height, width = map(int, video.attrs["shape"])
    if not 0 < min(height, width) <= max(height, width) <= WIDEST * SIZES[-1]:
        raise DtkitError(f"{hdf5.place(demo)}: {camera} cannot be {height} by {width} pixels. Restore the file.")
    if zlib.crc32(content := video[()].tobytes()) != video.attrs["checksum"]:
        raise DtkitError(f"{hdf5.place(demo)}: the video of {camera} is damaged. Restore the file.")
    return keep_packed(content, bytes.fromhex(video.attrs["digest"]).hex(), steps, (height, width))


def _write_demo(demo: h5py.Group, episode: Episode, spec: Spec) -> None:
    last = episode.last_seen
    following = np.vstack([episode.observations[1:], last])
    for key, columns in spec.slices.items():
        demo[f"obs/{key}"] = episode.observations[:, columns]
        demo[f"next_obs/{key}"] = following[:, columns]
    for camera, film in zip(spec.cameras, episode.films, strict=False):
        _write_film(demo, camera, film, len(episode))
    for name, key in PATHS.items():
        demo[key] = getattr(episode, name)
    is_last = np.arange(len(episode)) == len(episode) - 1
    demo["dones"] = (is_last | (episode.successes & spec.task.scoring.ends_at_success)).astype(int)
    if episode.final_observation is not None and last.size:
        demo["dtkit/final_observation"] = last
    if episode.states is not None:
        demo["states"] = episode.states[:-1]
        demo["dtkit/final_state"] = episode.states[-1]
        if isinstance(spec.task, Arm):
            demo.attrs["model_file"] = spec.task.model_file(episode.scene)
    demo.attrs["num_samples"] = len(episode)
    labels = {name: value for name, value in episode.labels.items() if name != "films"}  # names in this machine's cache
    demo.attrs["dtkit"] = json.dumps(labels | {"checksum": _checksum(episode)})


def _env_args(spec: Spec) -> dict[str, Any]:
    task = spec.task
    if isinstance(task, Arm):
        return env_args.stated(task.env, task.options)
    return {"env_name": task.env or task.name, "type": 2, "env_kwargs": task.options}


def write(path: Path, episodes: Sequence[Episode], spec: Spec, rule: Rule | None, overwrite: bool) -> Path:
    if not episodes:
        raise DtkitError(f"There are no episodes to save in {path}. Check the filter.")
    if path.exists() and not overwrite:
        raise DtkitError(f"{path} exists. Choose another name, or pass overwrite=True.")
    header = {"format": FORMAT, "task": spec.describe(), "rule": rule and describe_rule(rule)}
    masks: dict[str, list[bytes]] = {}
    # Through a Python file, because HDF5's own driver can crash the process when the disk fills.
    with atomic(path) as draft, draft.open("wb+") as raw, h5py.File(raw, "w") as file:
        data = file.create_group("data")
        data.attrs["total"] = sum(map(len, episodes))
        data.attrs["env_args"] = json.dumps(_env_args(spec))
        data.attrs["dtkit"] = json.dumps(header)
        for index, episode in enumerate(episodes):
            _write_demo(data.create_group(f"demo_{index}"), episode, spec)
            for mask in episode.masks:
                masks.setdefault(mask, []).append(f"demo_{index}".encode())
        for mask, names in masks.items():
            file[f"mask/{mask}"] = np.array(names)
    return path


def _read_demo(demo: h5py.Group, keys: list[str], cameras: Sequence[str], labels: dict[str, Any]) -> Episode:
    parts = {key: hdf5.read(demo, key) for key in keys}
    arrays = {field: hdf5.read(demo, key) for field, key in PATHS.items()}
    states = hdf5.read(demo, "states") if "states" in demo else None
    check_lengths(hdf5.place(demo), **parts, **arrays, states=states)
    arrays["rewards"] = column(arrays["rewards"], "rewards", hdf5.place(demo)).astype(float)
    arrays["observations"] = np.hstack([np.zeros((len(arrays["actions"]), 0), np.float32), *parts.values()])
    labels["films"] = list(filter(None, (_read_film(demo, camera, len(arrays["actions"])) for camera in cameras)))
    if "dtkit/final_observation" in demo:
        arrays["final_observation"] = hdf5.read(demo, "dtkit/final_observation")
    if states is not None:
        arrays["states"] = np.vstack([states, hdf5.read(demo, "dtkit/final_state")])
    return Episode.from_parts(labels, **arrays)


def _was_edited(episode: Episode, checksum: int | None, rule: Rule | None) -> bool:
    if checksum is not None:
        return checksum != _checksum(episode)
    # Format 1 has no checksum, so its rule is applied again, if the file can name it.
    return not isinstance(rule, Named) and not np.allclose(episode.rewards, Paying(rule or Dense()).rewards(episode))


def read(file: h5py.File) -> tuple[list[Episode], Spec, Rule | None]:
    data = file["data"]
    header = hdf5.json_attribute(data, "dtkit")
    if header["format"] not in range(1, FORMAT + 1):
        raise DtkitError(
            f"{file.filename} has format {header['format']}, and this dtkit reads up to {FORMAT}. Upgrade dtkit."
        )
    spec = restore_spec(header["task"])
    rule = header["rule"] and restore_rule(header["rule"])
    names = hdf5.demo_names(file)
    masks = hdf5.masks_by_demo(file)  # from the file's own group, where robomimic's tools add theirs
    is_flat = list(data[names[0]].get("obs", ())) == [FLAT]  # format 1 named the parts of compiled tasks only
    keys = [f"obs/{key}" for key in ([FLAT] if is_flat else spec.slices)]
    everything = [*keys, *PATHS.values(), "dtkit/final_observation", "states", "dtkit/final_state"]
    hdf5.check_size(hdf5.array(demo, key) for demo in data.values() for key in everything if key in demo)

    edited = []
    is_judged = header["format"] == 1 and any(hdf5.read(demo, PATHS["successes"]).any() for demo in data.values())

    def read_episode(name: str) -> Episode:
        labels: dict[str, Any] = hdf5.json_attribute(data[name], "dtkit") | {"masks": masks.get(name, ())}
        checksum = labels.pop("checksum", None)
        episode = _read_demo(data[name], keys, spec.cameras, labels)
        if header["format"] == 1:  # it said neither how an episode ended, nor whether it was judged
            has_goal = spec.task.scoring.ends_at_success
            episode = replace(episode, terminated=bool(has_goal and episode.successes[-1]), judged=is_judged)
        if _was_edited(episode, checksum, rule):
            edited.append(name)
        return episode

    episodes = spooled(map(read_episode, names))
    if not edited:
        return episodes, spec, rule
    if spec.task.engines:
        raise DtkitError(
            f"{file.filename}, {edited[0]}: its `rewards` were edited after it was saved, and rollouts in {spec} could "
            "not be paid in them. Restore the file, and make the change as a rule: relabel(data, function)."
        )
    return [replace(episode, dense=episode.rewards) for episode in episodes], spec, None
