"""dtkit's own files: robomimic's format, with what that lacks kept under `dtkit` names."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtkit.data import env_args, hdf5
from dtkit.data.arrays import check_lengths
from dtkit.episodes import Episode
from dtkit.errors import DtkitError
from dtkit.files import atomic
from dtkit.sim import suite
from dtkit.sim.tasks import Task

FORMAT = 1
PATHS = {"actions": "actions", "rewards": "rewards", "dense": "dtkit/dense", "successes": "dtkit/successes"}


def observation_columns(task: Task) -> dict[str, slice]:
    if task.engine != "compiled":
        return {"flat": slice(None)}
    return dict(zip(suite.OBSERVATION_KEYS, (slice(0, 3), slice(3, 7), slice(7, 9), slice(9, None)), strict=True))


def is_ours(file: h5py.File) -> bool:
    return "data" in file and "dtkit" in file["data"].attrs


def _write_demo(demo: h5py.Group, episode: Episode, task: Task, model: str | None) -> None:
    last = episode.observations[-1] if episode.final_observation is None else episode.final_observation
    following = np.vstack([episode.observations[1:], last])
    for key, columns in observation_columns(task).items():
        demo[f"obs/{key}"], demo[f"next_obs/{key}"] = episode.observations[:, columns], following[:, columns]
    for name, key in PATHS.items():
        demo[key] = getattr(episode, name)
    demo["dones"] = (episode.successes | (np.arange(len(episode)) == len(episode) - 1)).astype(int)
    if episode.final_observation is not None:
        demo["dtkit/final_observation"] = last
    if episode.states is not None:
        demo["states"], demo["dtkit/final_state"] = episode.states[:-1], episode.states[-1]
    if model:
        size = " ".join(map(str, episode.scene))
        demo.attrs["model_file"] = (
            re.sub(r'size="[^"]*"(?=[^<>]*name="cube_g0)', f'size="{size}"', model) if size else model
        )
    demo.attrs["num_samples"], demo.attrs["dtkit"] = len(episode), json.dumps(episode.labels)


def write(path: Path, episodes: Sequence[Episode], task: Task, rule: dict[str, Any] | None, overwrite: bool) -> Path:
    if not episodes:
        raise DtkitError(f"There are no episodes to save in {path}. Check the filter.")
    if path.exists() and not overwrite:
        raise DtkitError(f"{path} exists. Choose another name, or pass overwrite=True.")
    model = None
    if task.is_arm and episodes[0].states is not None:
        # robosuite finds its assets by the path from "robosuite/" on, so the folders above stay private.
        model = re.sub(r'file="[^"]*/robosuite/', 'file="robosuite/', suite.reference(task).model.get_xml())
    masks: dict[str, list[bytes]] = {}
    # Through a Python file, because HDF5's own driver can crash the process when the disk fills.
    with atomic(path) as draft, draft.open("wb+") as raw, h5py.File(raw, "w") as file:
        data = file.create_group("data")
        data.attrs["total"] = sum(map(len, episodes))
        data.attrs["env_args"] = json.dumps(env_args.settings_for(task))
        data.attrs["dtkit"] = json.dumps({"format": FORMAT, "task": asdict(task), "rule": rule})
        for index, episode in enumerate(episodes):
            _write_demo(data.create_group(f"demo_{index}"), episode, task, model)
            for mask in episode.masks:
                masks.setdefault(mask, []).append(f"demo_{index}".encode())
        for mask, names in masks.items():
            file[f"mask/{mask}"] = np.array(names)
    return path


def read(file: h5py.File) -> tuple[tuple[Episode, ...], Task, dict[str, Any] | None]:
    data, header = file["data"], hdf5.json_attribute(file["data"], "dtkit")
    if header["format"] != FORMAT:
        raise DtkitError(
            f"{file.filename} has format {header['format']}, and this dtkit reads {FORMAT}. Upgrade dtkit."
        )
    task, names, masks = Task(**header["task"]), hdf5.demo_names(file), hdf5.masks_by_demo(file)
    seen = [f"obs/{key}" for key in observation_columns(task)]
    keys = [*seen, *PATHS.values(), "dtkit/final_observation", "states", "dtkit/final_state"]
    hdf5.check_size(hdf5.array(demo, key) for demo in data.values() for key in keys if key in demo)
    episodes = []
    for name in names:
        demo = data[name]
        parts = {key: hdf5.read(demo, key) for key in seen}
        arrays = {field: hdf5.read(demo, key) for field, key in PATHS.items()}
        states = hdf5.read(demo, "states") if "states" in demo else None
        check_lengths(hdf5.place(demo), **parts, **arrays, states=states)
        arrays["observations"] = np.hstack(list(parts.values()))
        if "dtkit/final_observation" in demo:
            arrays["final_observation"] = hdf5.read(demo, "dtkit/final_observation")
        if states is not None:
            arrays["states"] = np.vstack([states, hdf5.read(demo, "dtkit/final_state")])
        # Masks come from the file's own group, where robomimic's tools add theirs.
        episodes.append(
            Episode.from_parts(hdf5.json_attribute(demo, "dtkit") | {"masks": masks.get(name, ())}, **arrays)
        )
    return tuple(episodes), task, header["rule"]
