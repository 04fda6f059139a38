"""Reading D4RL's flat HDF5 files."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from dtkit.data import hdf5
from dtkit.data.arrays import check_fit, check_lengths, column, make_episode
from dtkit.data.dataset import Dataset
from dtkit.data.rewards import Dense
from dtkit.errors import DtkitError
from dtkit.sim.envs import make_env
from dtkit.sim.tasks import WALKERS, Task, find_task

# The returns of a random and of an expert policy, which D4RL scores as 0 and 100.
REFERENCES = {"hopper": (-20.272305, 3234.3), "walker2d": (1.629008, 4592.3)}
OPTIONAL = ("timeouts", "next_observations", "infos/qpos", "infos/qvel")


def normalised_score(mean_return: float, data: Dataset) -> float | None:
    """None unless the data is D4RL's, under its own reward: other scores do not belong in its tables."""
    if data.task not in REFERENCES or data.rule not in (None, Dense()) or any(each.origin != "d4rl" for each in data):
        return None
    random, expert = REFERENCES[data.task]
    return 100 * (mean_return - random) / (expert - random)


def _task(path: Path, observation_size: int) -> Task:
    for name in WALKERS:
        if name in path.name.lower():
            return find_task(name)
    if observation_size == 11:  # Walker2d shares its sizes with HalfCheetah, so only Hopper can be told by them
        return find_task("hopper")
    raise DtkitError(
        f"{path} does not say which task it holds. Pass task= as {', '.join(WALKERS)}, a Gymnasium id or custom."
    )


def read(file: h5py.File, given: Task | None) -> Dataset:
    path = Path(file.filename)
    names = ["observations", "actions", "rewards", "terminals", *(name for name in OPTIONAL if name in file)]
    hdf5.check_size(hdf5.array(file, name) for name in names)
    check_lengths(str(path), **{name: file[name] for name in names})
    arrays = {name: file[name][()] for name in names}
    flags = [column(arrays[name], name, str(path)) != 0 for name in ("terminals", "timeouts") if name in arrays]
    ends = np.flatnonzero(np.any(flags, 0)) + 1  # steps after the last end are a fragment, whose return is unknown
    if len(ends) == 0:
        raise DtkitError(
            f"{path} has no episodes: no step is marked in `terminals` or `timeouts`. Mark each last step."
        )
    task = given or _task(path, arrays["observations"].shape[-1])
    quality = next((kind for kind in ("replay", "expert", "medium", "random") if kind in path.name), "unlabelled")
    quality = "medium-expert" if "medium" in path.name and quality == "expert" else quality
    parts = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    episodes = []
    for index, part in enumerate(parts):
        seen = arrays["observations"][part]
        if "next_observations" in arrays:
            seen = np.vstack([seen, arrays["next_observations"][part][-1]])
        labels = {"quality": quality, "origin": "d4rl", "source": path.name, "name": f"episode_{index}"}
        steps = seen, arrays["actions"][part], arrays["rewards"][part]
        episodes.append(make_episode(f"{path}, episode {index}", *steps, **labels))
    check_fit(episodes[0], task, str(path))
    if task.is_walker and "infos/qpos" in arrays and "infos/qvel" in arrays:
        rows = np.column_stack([np.zeros(len(flags[0])), hdf5.read(file, "infos/qpos"), hdf5.read(file, "infos/qvel")])
        with make_env(task) as env:
            for index, part in enumerate(parts):  # the file lacks the state after the last action
                env.reset(options={"state": rows[part][-1]})
                last = env.step(episodes[index].actions[-1])[-1]["state"]
                episodes[index] = replace(episodes[index], states=np.vstack([rows[part], last]))
    return Dataset(tuple(episodes), task)
