"""Reading Minari's datasets, through its library."""

import json
from pathlib import Path
from typing import Any

import gymnasium
import h5py

from dtkit.data import hdf5
from dtkit.data.arrays import check_fit, make_episode
from dtkit.data.dataset import Dataset
from dtkit.errors import DtkitError
from dtkit.files import digest
from dtkit.sim.tasks import Task, find_task


def _task(spec: dict[str, Any]) -> Task:
    """Only the id and plain numbers are taken. The stored entry point and wrappers are names of code to run."""
    env = spec.get("id")
    if env not in gymnasium.registry or spec.get("additional_wrappers"):
        return Task(str(env or "custom"), "none")
    known = gymnasium.spec(env).kwargs
    options = {k: v for k, v in spec.get("kwargs", {}).items() if v != known.get(k) and k != "render_mode"}
    if any(isinstance(value, str | dict) for value in options.values()):
        return Task(env, "none")
    return Task(f"{env} ({digest(options)[:6]})", "gymnasium", env, options) if options else find_task(env)


def read(folder: Path, given: Task | None) -> Dataset:
    import minari

    folder = folder / "data" if (folder / "data").is_dir() else folder
    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if metadata["data_format"] != "hdf5" or not {"observation_space", "action_space"} <= set(metadata):
            # Without the spaces, Minari would import and run the entry point that the file names.
            raise DtkitError(f"{folder} must be in HDF5 and state its spaces. Save it again with Minari 0.5 or later.")
        with hdf5.opened(folder / "main_data.hdf5") as file:
            names: list[str] = []
            file.visit(names.append)
            hdf5.check_size(hdf5.array(file, name) for name in names if isinstance(file[name], h5py.Dataset))
        stated = _task(json.loads(metadata.get("env_spec") or "{}"))
        stored = minari.MinariDataset(folder)
        labels = {"origin": "minari", "source": stored.id, "quality": stored.id.rpartition("/")[2].rpartition("-v")[0]}
        episodes = []
        for each in stored.iterate_episodes():
            seen = each.observations
            if not isinstance(stored.observation_space, gymnasium.spaces.Box | gymnasium.spaces.Discrete):
                raise DtkitError(f"{folder} has nested observations. Flatten them, and use Dataset.from_arrays.")
            if isinstance(stored.observation_space, gymnasium.spaces.Discrete):
                seen = [gymnasium.spaces.flatten(stored.observation_space, state) for state in seen]
            where, name = f"{folder}, episode {each.id}", f"episode_{each.id}"
            episodes.append(make_episode(where, seen, each.actions, each.rewards, name=name, **labels))
    except (OSError, KeyError, ValueError, TypeError, AssertionError) as error:
        raise DtkitError(f"{folder} is not a readable Minari dataset ({error!r}). Download it again.") from error
    if not episodes:
        raise DtkitError(f"{folder} has no episodes. Give a dataset with at least one.")
    # The data's own version of the environment stands, even if task= names the family.
    same = given is None or given.env.partition("-")[0] == stated.env.partition("-")[0]
    if not (same or stated.engine == "none" or (given and given.engine == "none")):
        raise DtkitError(f"{folder} holds {stated}, not {given}. Leave task= out.")
    task = stated if same or given is None else given
    check_fit(episodes[0], task, str(folder))
    return Dataset(tuple(episodes), task)
