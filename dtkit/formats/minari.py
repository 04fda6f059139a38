"""Minari's datasets, in HDF5, Arrow or Parquet. Its library would refuse those of a later release than its own."""

import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import h5py
import numpy as np
from PIL import Image

from dtkit.data import arrays, arrow, hdf5
from dtkit.data.dataset import Dataset
from dtkit.formats import downloads
from dtkit.records.columns import FLAT
from dtkit.records.episodes import Episode
from dtkit.records.films import keep_film
from dtkit.records.pictures import PIXELS, is_picture
from dtkit.support.errors import DtkitError, check_choice, require
from dtkit.support.files import digest
from dtkit.tasks.finding import family, find_spec, task_for, with_own_cameras
from dtkit.tasks.function import Function
from dtkit.tasks.gym import WRAPPERS, Gym, check_action_space
from dtkit.tasks.spec import Spec
from dtkit.tasks.task import Recorded

Stored = dict[str, Any]  # an episode's arrays, nested as its spaces are
Space = dict[str, Any]  # as Minari writes one

NAMES = ["minari/<id>"]
STORAGES = ("hdf5", "arrow", "parquet")
ARRAYS = ("observations", "actions", "rewards", "terminations")
SUCCESS = ("is_success", "success")
READABLE = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
# Options whose words choose among an environment's own variants. Text in any other may be a path or a module.
WORDED = ("map_name", "desc", "reward_type", "obs_type", "control_type", "tasks_to_complete")


def _folder(path: Path) -> Path:
    if path.name == "main_data.hdf5":
        return path.parent
    return path / "data" if (path / "data").is_dir() else path


def matches(path: Path) -> bool:
    return (_folder(path) / "metadata.json").is_file()


def fetch(name: str) -> list[Path]:
    """Minari's own store comes first. Downloads go file by file, since Minari trusts a half-filled folder."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    if (local := root / name.removeprefix("minari/") / "data").is_dir():
        return [local]
    if not (match := re.fullmatch(r"minari/([\w-]+)((?:/[\w-]+)*-v\d+)", name)):
        raise DtkitError(f"{name} is not in {root}. A Minari name looks like minari/mujoco/hopper/medium-v0.")
    repository, folder = f"farama-minari/{match[1]}", f"{match[2][1:]}/data"
    path = downloads.from_hub(name, repository, f"{folder}/metadata.json")
    metadata = json.loads(path.read_bytes())
    kind = metadata.get("data_format", "hdf5")
    check_choice("Minari format", kind, STORAGES)
    parts = (f"{index}/part-0.{kind}" for index in range(metadata.get("total_episodes", 0)))
    for file in ["main_data.hdf5"] if kind == "hdf5" else parts:
        downloads.from_hub(name, repository, f"{folder}/{file}")
    return [path.parent]


def _is_harmless(option: str, value: Any) -> bool:
    if isinstance(value, list):
        return all(_is_harmless(option, each) for each in value)
    if isinstance(value, str):
        return option in WORDED and bool(re.fullmatch(r"[\w ]+", value))
    return not isinstance(value, dict)


def _rebuilt(stated: dict[str, Any], *, skips_wrappers: bool) -> Spec | None:
    """Only the id, harmless options and standard wrappers are taken. Stored entry points are names of code to run."""
    env = stated.get("id")
    if env not in gymnasium.registry:
        return None
    registered = gymnasium.spec(env)
    options = {name: value for name, value in stated.get("kwargs", {}).items() if value != registered.kwargs.get(name)}
    options.pop("render_mode", None)
    if not all(_is_harmless(name, value) for name, value in options.items()):
        return None
    if stated.get("max_episode_steps") not in (None, registered.max_episode_steps):
        options["max_episode_steps"] = int(stated["max_episode_steps"])
    for wrapper in stated.get("additional_wrappers", ())[len(registered.additional_wrappers) :]:
        module, _, name = wrapper["entry_point"].partition(":")
        is_standard = module.startswith("gymnasium.wrappers")
        if is_standard and name in WRAPPERS:
            options.setdefault("wrappers", []).append([name, wrapper["kwargs"] or {}])
        elif not (skips_wrappers or (is_standard and name == "RecordEpisodeStatistics")):
            return None
    if not options:
        return find_spec(env)
    name = f"{env} ({digest(options)[:6]})"
    task = Gym(name, env, options) if "wrappers" in options else task_for(env, Gym, name=name, options=options)
    return with_own_cameras(task)


def _spec(stated: dict[str, Any], given: Spec | None, folder: Path) -> Spec:
    """The data's own version stands. Naming its family vouches for its unknown wrappers, and a function replaces it."""
    if given and isinstance(given.task, Recorded | Function):
        return given
    env = str(stated.get("id") or "custom")
    is_named = given is not None and family(given.task.env) == family(env)
    own = _rebuilt(stated, skips_wrappers=is_named)
    if is_named and not own:
        raise DtkitError(
            f"{folder} holds {env} in a form that dtkit cannot build. Pass task= a function that makes it."
        )
    if own and given and not is_named:
        raise DtkitError(f"{folder} holds {own}, not {given}. Leave task= out.")
    return own or given or Spec(Recorded(env))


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
        table = arrow.parquet(path) if kind == "parquet" else require("pyarrow.feather", "arrow").read_table(path)
        stored = {key: arrow.to_numpy(table[key][: None if key == "observations" else -1]) for key in ARRAYS}
        infos = table.select(["infos"]).flatten() if "infos" in table.column_names else table
        found = {key: arrow.to_numpy(infos[f"infos.{key}"]) for key in SUCCESS if f"infos.{key}" in infos.column_names}
        yield f"episode_{index}", stored | {"infos": found}


def _decoded(space: Space, values: Any, where: str, *, is_nested: bool = False) -> Any:
    """One row a step, flattened as Gymnasium would, or else pictures."""
    kind, shape = space["type"], space.get("shape", [-1])
    if kind not in READABLE:
        raise DtkitError(f"{where} is a {kind} space, which dtkit cannot read. Choose the other parts with keys=.")
    if is_picture(shape[-3:]) and (is_nested or len(shape) > 3):
        raise DtkitError(f"{where} holds stacked or nested pictures. Give each camera a key of its own in one Dict.")
    if kind in ("Dict", "Tuple"):
        named = space["subspaces"].items() if kind == "Dict" else enumerate(space["subspaces"])
        parts = (_decoded(each, values[str(key)], where, is_nested=True) for key, each in named)
        return np.hstack([part.reshape(len(part), -1) for part in parts])
    if kind in ("Discrete", "MultiDiscrete"):
        choices = np.reshape(values, (len(values), -1)) - np.ravel(space.get("start", 0))
        counts = np.ravel(space.get("n") or space["nvec"])
        return np.hstack([np.arange(count) == each[:, None] for count, each in zip(counts, choices.T, strict=True)])
    if kind == "Box" and space["dtype"] == "uint8" and np.size(values[0]) != np.prod(shape):
        return np.array([Image.open(io.BytesIO(bytes(row)), formats=["JPEG"]) for row in values])
    return np.reshape(values, (len(values), *shape))


def _parts(space: Space, observations: Any, keys: Sequence[str] | None, where: str) -> dict[str, Any]:
    if space["type"] != "Dict":
        whole = _decoded(space, observations, f"{where}: the observation")
        return {PIXELS if arrays.holds_pictures(whole) else FLAT: whole}
    parts = {}
    for key, each in space["subspaces"].items():
        try:
            parts[key] = _decoded(each, observations[key], f"{where}: {key}")
        except DtkitError:
            if keys is None or key in keys:
                raise
    return parts


def read(path: Path, given: Spec | None, keys: Sequence[str] | None, size: int) -> Dataset:
    folder = _folder(path)
    metadata = json.loads((folder / "metadata.json").read_bytes())
    if not {"observation_space", "action_space"} <= set(metadata):
        raise DtkitError(f"{folder} must state its spaces. Save it again with Minari 0.5 or later.")
    kind, source = metadata["data_format"], metadata.get("dataset_id", "minari")
    check_choice("Minari format", kind, STORAGES)
    space, acts_in = json.loads(metadata["observation_space"]), json.loads(metadata["action_space"])
    is_continuous = acts_in["type"] == "Box" and "float" in acts_in["dtype"]
    if not is_continuous and acts_in["type"] != "Discrete":
        check_action_space(f"a {acts_in['type']} of {acts_in.get('dtype', 'several choices')}", str(folder))
    spec = _spec(json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}"), given, folder)

    episodes: list[Episode] = []
    for name, stored in _from_hdf5(folder) if kind == "hdf5" else _from_arrow(folder, metadata["total_episodes"], kind):
        where, steps = f"{folder}, {name}", len(stored["rewards"])
        parts = _parts(space, stored["observations"], keys, where)
        if not episodes:
            spec = spec if spec.task.engines else arrays.keyed_like(spec.task, parts, where)
            spec = spec.select(keys, has_states=False) if keys and space["type"] == "Dict" else spec
        success = next(iter(stored["infos"].values()), None)
        episode = arrays.make_episode(
            where,
            parts[FLAT] if FLAT in parts else arrays.flatten(parts, spec, steps + 1, where),
            stored["actions"],
            stored["rewards"],
            None if success is None else success[-steps:],  # the first may be the reset's
            continuous=is_continuous,
            films=tuple(keep_film(parts[camera], steps, size, f"{where}: {camera}") for camera in spec.cameras),
            terminated=bool(stored["terminations"][-1]),
            origin="minari",
            source=source,
            name=name,
            quality=source.rpartition("/")[2].rpartition("-v")[0],
        )
        episodes.append(episode)
    if not episodes:
        raise DtkitError(f"{folder} has no episodes. Give a dataset with at least one.")
    return Dataset(*arrays.adopt(episodes, spec, str(folder)))
