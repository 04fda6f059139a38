"""Minari's datasets, through its library."""

import json
from pathlib import Path
from typing import Any

import gymnasium
import h5py

from dtkit.data import hdf5
from dtkit.data.arrays import make_episode
from dtkit.data.dataset import Dataset
from dtkit.episodes import Episode
from dtkit.errors import DtkitError
from dtkit.files import digest
from dtkit.tasks import family, find_task, task_for
from dtkit.tasks.gym import Gym
from dtkit.tasks.task import Task


def _folder(path: Path) -> Path:
    if path.name == "main_data.hdf5":
        return path.parent
    return path / "data" if (path / "data").is_dir() else path


def matches(path: Path) -> bool:
    return (_folder(path) / "metadata.json").is_file()


def _stated_task(spec: dict[str, Any]) -> Task:
    """Only the id and plain numbers are taken. The stored entry point and wrappers are names of code to run."""
    env = spec.get("id")
    if env not in gymnasium.registry or spec.get("additional_wrappers"):
        return Task(str(env or "custom"))
    defaults = gymnasium.spec(env).kwargs
    options = {name: value for name, value in spec.get("kwargs", {}).items() if value != defaults.get(name)}
    options.pop("render_mode", None)
    if any(isinstance(value, str | dict) for value in options.values()):
        return Task(env)
    return task_for(env, Gym, name=f"{env} ({digest(options)[:6]})", options=options) if options else find_task(env)


def _task(stated: Task, given: Task | None, folder: Path) -> Task:
    """The data's own version of the environment stands, even if task= names the family."""
    if given is None or (given.env and family(given.env) == family(stated.env)):
        return stated
    if stated.engines and given.engines:
        raise DtkitError(f"{folder} holds {stated}, not {given}. Leave task= out.")
    return given


def _episode(stored: Any, recorded: Any, where: str) -> Episode:
    space, observations = stored.observation_space, recorded.observations
    if isinstance(space, gymnasium.spaces.Discrete):
        observations = [gymnasium.spaces.flatten(space, state) for state in observations]
    elif not isinstance(space, gymnasium.spaces.Box):
        raise DtkitError(f"{where} has nested observations. Give them to Dataset.from_arrays, as a dict.")
    infos = recorded.infos or {}
    success = infos.get("is_success", infos.get("success"))
    return make_episode(
        where,
        observations,
        recorded.actions,
        recorded.rewards,
        None if success is None else success[-len(recorded.rewards) :],  # the first may be the reset's
        continuous=isinstance(stored.action_space, gymnasium.spaces.Box),
        terminated=bool(recorded.terminations[-1]),
        origin="minari",
        source=stored.id,
        quality=stored.id.rpartition("/")[2].rpartition("-v")[0],
        name=f"episode_{recorded.id}",
    )


def read(path: Path, task: Task | None) -> Dataset:
    import minari

    folder = _folder(path)
    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if metadata["data_format"] != "hdf5" or not {"observation_space", "action_space"} <= set(metadata):
            # Without the spaces, Minari would import and run the entry point that the file names.
            raise DtkitError(f"{folder} must be in HDF5 and state its spaces. Save it again with Minari 0.5 or later.")
        with hdf5.opened(folder / "main_data.hdf5") as file:
            names: list[str] = []
            file.visit(names.append)
            hdf5.check_size(hdf5.array(file, name) for name in names if isinstance(file[name], h5py.Dataset))
        stated = _stated_task(json.loads(metadata.get("env_spec") or "{}"))
        stored = minari.MinariDataset(folder)
        episodes = [_episode(stored, each, f"{folder}, episode {each.id}") for each in stored.iterate_episodes()]
    except (OSError, KeyError, ValueError, TypeError, AssertionError) as error:
        raise DtkitError(f"{folder} is not a readable Minari dataset ({error!r}). Download it again.") from error
    if not episodes:
        raise DtkitError(f"{folder} has no episodes. Give a dataset with at least one.")
    return Dataset(*_task(stated, task, folder).adopt(episodes, str(folder)))
