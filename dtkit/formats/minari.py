"""Minari's datasets, in HDF5, Arrow or Parquet. Its library would refuse those of a later release than its own."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import h5py
import numpy as np
from PIL import Image

from dtkit.data import arrays, arrow, hdf5
from dtkit.data.dataset import Dataset
from dtkit.episodes import Episode
from dtkit.errors import DtkitError, check_choice
from dtkit.files import digest
from dtkit.pictures import is_picture
from dtkit.tasks import family, find_task, task_for
from dtkit.tasks.function import Function
from dtkit.tasks.gym import PIXELS, WRAPPERS, Gym
from dtkit.tasks.task import FLAT, Task

Stored = dict[str, Any]  # an episode's arrays, nested as its spaces are
Space = dict[str, Any]  # as Minari writes one

ARRAYS = ("observations", "actions", "rewards", "terminations")
SUCCESS = ("is_success", "success")


def _folder(path: Path) -> Path:
    if path.name == "main_data.hdf5":
        return path.parent
    return path / "data" if (path / "data").is_dir() else path


def matches(path: Path) -> bool:
    return (_folder(path) / "metadata.json").is_file()


def _stated_task(spec: dict[str, Any]) -> Task:
    """Only the id, plain numbers and standard wrappers are taken. Stored entry points are names of code to run."""
    env = spec.get("id")
    offline = Task(str(env or "custom"))
    if env not in gymnasium.registry:
        return offline
    registered = gymnasium.spec(env)
    options = {name: value for name, value in spec.get("kwargs", {}).items() if value != registered.kwargs.get(name)}
    options.pop("render_mode", None)
    if any(isinstance(value, str | dict) for value in options.values()):
        return offline
    if spec.get("max_episode_steps") not in (None, registered.max_episode_steps):
        options["max_episode_steps"] = int(spec["max_episode_steps"])
    for wrapper in spec.get("additional_wrappers", ())[len(registered.additional_wrappers) :]:
        module, _, name = wrapper["entry_point"].partition(":")
        if not module.startswith("gymnasium.wrappers") or name not in (*WRAPPERS, "RecordEpisodeStatistics"):
            return offline
        if name in WRAPPERS:
            options.setdefault("wrappers", []).append([name, wrapper["kwargs"] or {}])
    if not options:
        return find_task(env)
    name = f"{env} ({digest(options)[:6]})"
    return Gym(name, env, options) if "wrappers" in options else task_for(env, Gym, name=name, options=options)


def _task(stated: Task, given: Task | None, folder: Path) -> Task:
    """The data's own version of the environment stands, even if task= names the family. A function replaces it."""
    if given is None or (given.env and family(given.env) == family(stated.env)):
        return stated
    if stated.engines and given.engines and not isinstance(given, Function):
        raise DtkitError(f"{folder} holds {stated}, not {given}. Leave task= out.")
    return given


def _from_hdf5(folder: Path) -> Iterator[tuple[str, Stored]]:
    declared = 0

    def nested(group: h5py.Group, name: str) -> Any:
        nonlocal declared
        if isinstance(group[name], h5py.Group):
            return {inner.removeprefix("_index_"): nested(group[name], inner) for inner in group[name]}
        array = hdf5.array(group, name)
        declared = hdf5.check_size([array], declared)
        return array[()]

    with hdf5.opened(folder / "main_data.hdf5") as file:
        for name in sorted(file, key=lambda name: int(name.removeprefix("episode_"))):
            infos = {key: nested(file[name]["infos"], key) for key in SUCCESS if f"infos/{key}" in file[name]}
            yield name, {key: nested(file[name], key) for key in ARRAYS} | {"infos": infos}


def _from_arrow(folder: Path, count: int, kind: str) -> Iterator[tuple[str, Stored]]:
    """All but the observations are padded with a last row."""
    for index in range(count):
        path = folder / str(index) / f"part-0.{kind}"
        table = arrow.parquet(path) if kind == "parquet" else arrow.feather(path)
        stored = {key: arrow.to_numpy(table[key][: None if key == "observations" else -1]) for key in ARRAYS}
        infos = table.select(["infos"]).flatten() if "infos" in table.column_names else table
        found = {key: arrow.to_numpy(infos[f"infos.{key}"]) for key in SUCCESS if f"infos.{key}" in infos.column_names}
        yield f"episode_{index}", stored | {"infos": found}


def _decoded(space: Space, values: Any) -> Any:
    """One row a step, flattened as Gymnasium would, or else pictures."""
    if space["type"] in ("Dict", "Tuple"):
        inner = space["subspaces"]
        named = inner.items() if space["type"] == "Dict" else enumerate(inner)
        parts = (_decoded(each, values[str(key)]) for key, each in named)
        return np.hstack([part.reshape(len(part), -1) for part in parts])
    if space["type"] == "Discrete":
        return np.arange(space["n"]) + space["start"] == np.reshape(values, (-1, 1))
    check_choice("space of a Minari observation", space["type"], ("Box", "Discrete", "Dict", "Tuple", "MultiBinary"))
    if space["type"] == "Box" and space["dtype"] == "uint8" and np.size(values[0]) != np.prod(space["shape"]):
        return np.array([Image.open(io.BytesIO(bytes(row)), formats=["JPEG"]) for row in values])
    return np.reshape(values, (len(values), *space.get("shape", [-1])))


def _parts(space: Space, observations: Any) -> dict[str, Any]:
    if space["type"] == "Dict":
        return {key: _decoded(each, observations[key]) for key, each in space["subspaces"].items()}
    whole = _decoded(space, observations)
    return {PIXELS if is_picture(whole.shape[1:], whole.dtype) else FLAT: whole}


def _episode(stored: Stored, parts: dict[str, Any], task: Task, metadata: dict[str, Any], where: str) -> Episode:
    steps, name = len(stored["rewards"]), metadata.get("dataset_id", "minari")
    success = next(iter(stored["infos"].values()), None)
    return arrays.make_episode(
        where,
        parts[FLAT] if FLAT in parts else arrays.flatten(parts, task, where),
        stored["actions"],
        stored["rewards"],
        None if success is None else success[-steps:],  # the first may be the reset's
        continuous=json.loads(metadata["action_space"])["type"] == "Box",
        films=arrays.films_of(parts, task, steps, where),
        terminated=bool(stored["terminations"][-1]),
        origin="minari",
        source=name,
        quality=name.rpartition("/")[2].rpartition("-v")[0],
    )


def read(path: Path, task: Task | None, keys: Sequence[str] | None) -> Dataset:
    folder = _folder(path)
    episodes: list[Episode] = []
    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if not {"observation_space", "action_space"} <= set(metadata):
            raise DtkitError(f"{folder} must state its spaces. Save it again with Minari 0.5 or later.")
        kind, space = metadata["data_format"], json.loads(metadata["observation_space"])
        check_choice("Minari format", kind, ("hdf5", "arrow", "parquet"))
        task = _task(
            _stated_task(json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}")), task, folder
        )
        for name, stored in (
            _from_hdf5(folder) if kind == "hdf5" else _from_arrow(folder, metadata["total_episodes"], kind)
        ):
            where, parts = f"{folder}, {name}", _parts(space, stored["observations"])
            if not episodes:
                task = task.with_own_cameras() if task.engines else arrays.without_simulator(task, parts, where)
            episodes.append(replace(_episode(stored, parts, task, metadata, where), name=name))
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise DtkitError(f"{folder} is not a readable Minari dataset ({error!r}). Download it again.") from error
    if not episodes:
        raise DtkitError(f"{folder} has no episodes. Give a dataset with at least one.")
    return Dataset(*task.adopt(episodes, str(folder)))
