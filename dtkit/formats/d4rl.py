"""D4RL's flat HDF5 files."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from jaxtyping import Bool

from dtkit.data import hdf5
from dtkit.data.arrays import adopt, check_lengths, flags, holds_pictures, make_episode, rows, takes_amounts
from dtkit.data.dataset import Dataset
from dtkit.formats import downloads
from dtkit.records.episodes import Episode
from dtkit.records.rewards import Dense
from dtkit.support.errors import DtkitError, NoDownload
from dtkit.tasks.finding import TASKS
from dtkit.tasks.spec import Spec
from dtkit.tasks.walkers import Walker

REQUIRED = ("observations", "actions", "rewards", "terminals")
OPTIONAL = ("timeouts", "next_observations", "infos/qpos", "infos/qvel")
WALKERS = [task for task in TASKS.values() if isinstance(task, Walker)]
KINDS = ("random", "medium", "medium-replay", "medium-expert", "expert")
NAMES = [f"d4rl/{task.name}-{kind}-v2" for task in WALKERS for kind in KINDS]
MIRROR = "imone/D4RL"  # on Hugging Face. D4RL's own host is often down, and serves plain http.
URL = "http://rail.eecs.berkeley.edu/datasets/offline_rl/gym_mujoco_v2"

Arrays = dict[str, np.ndarray]
Flags = Bool[np.ndarray, " step"]


def matches(path: Path) -> bool:
    return hdf5.has_group(path, "observations")


def source_of(path: Path) -> str:
    return path.name


def fetch(name: str) -> list[Path]:
    file = name.removeprefix("d4rl/").removesuffix("-v2").replace("-", "_") + "-v2.hdf5"
    with suppress(NoDownload):
        return [downloads.from_hub(name, MIRROR, file, downloads.kept("d4rl"))]
    return [downloads.from_url(name, f"{URL}/{file}", downloads.kept("d4rl", file))]


def normalised_score(mean_return: float, data: Dataset) -> float | None:
    """None unless the data is D4RL's, under its own reward: other scores do not belong in its tables."""
    is_theirs = data.rule in (None, Dense()) and all(episode.origin == "d4rl" for episode in data)
    if not (is_theirs and isinstance(data.spec.task, Walker)):
        return None
    random, expert = data.spec.task.references
    return 100 * (mean_return - random) / (expert - random)


def _task(path: Path, observation_size: int) -> Walker:
    named = [task for task in WALKERS if task.name in path.name.lower()]
    sized = [task for task in WALKERS if task.telling_size == observation_size]
    if not named and not sized:
        names = ", ".join(task.name for task in WALKERS)
        raise DtkitError(f"{path} does not say which task it holds. Pass task= as {names}, a Gymnasium id or custom.")
    return (named or sized)[0]


def _quality(name: str) -> str:
    if "medium" in name and "expert" in name:
        return "medium-expert"
    return next((kind for kind in ("replay", "expert", "medium", "random") if kind in name), "unlabelled")


def _time_limits(terminals: Flags, horizon: int) -> Flags:
    """The steps at which episodes that do not terminate run out of time."""
    timeouts = np.zeros_like(terminals)
    ends = [*(np.flatnonzero(terminals) + 1), len(terminals)]
    for start, end in zip([0, *ends], ends, strict=False):
        timeouts[start + horizon - 1 : end : horizon] = True
    return timeouts & ~terminals


def _infer_timeouts(arrays: Arrays, terminals: Flags, horizon: int, where: str) -> Flags:
    """For a file that marks none. The observations must show a reset wherever an episode is taken to end."""
    observations = rows(arrays["observations"], "observations", where)
    by_clock = _time_limits(terminals, horizon or len(terminals) + 1)
    if "next_observations" in arrays:
        following = rows(arrays["next_observations"], "next_observations", where)
        resets = np.append(~np.isclose(following[:-1], observations[1:], atol=1e-5).all(1), False)
        resets[-1] = _time_limits(resets | terminals, horizon)[-1] if horizon else False
        return resets & ~terminals
    jumps = (np.abs(np.diff(observations, axis=0)) / (observations.std(0) + 1e-9)).mean(1)
    unmarked = not horizon and "timeouts" not in arrays
    if unmarked or (jumps[by_clock[:-1]] <= 2 * np.median(jumps)).any():
        raise DtkitError(
            f"{where} marks no `timeouts`, and nothing else shows where its episodes ran out of time. "
            "Add that array, with a flag on each such last step."
        )
    return by_clock


def _with_states(episodes: list[Episode], states: list[np.ndarray], spec: Spec) -> list[Episode]:
    """The file lacks the state after the last action, so that step is simulated."""
    completed = []
    with spec.make_env() as env:
        for episode, recorded in zip(episodes, states, strict=True):
            env.reset(options={"state": recorded[-1]})
            info = env.step(episode.actions[-1])[-1]
            completed.append(replace(episode, states=np.vstack([recorded, info["state"]])))
    return completed


def _arrays(file: h5py.File) -> Arrays:
    names = [*REQUIRED, *(name for name in OPTIONAL if name in file)]
    hdf5.check_size(hdf5.array(file, name) for name in names)
    if holds_pictures(file["observations"]):
        raise DtkitError(f"{file.filename}: its observations are pictures. Give them to Dataset.from_arrays.")
    check_lengths(file.filename, **{name: file[name] for name in names})
    return {name: file[name][()] for name in names}


def read(path: Path, spec: Spec | None, keys: Sequence[str] | None, size: int) -> Dataset:
    with hdf5.opened(path) as file:
        arrays = _arrays(file)
    where = str(path)
    spec = spec or Spec(_task(path, arrays["observations"].shape[-1]))
    terminals = flags(arrays["terminals"], "terminals", where)
    timeouts = flags(arrays.get("timeouts", np.zeros_like(terminals)), "timeouts", where)
    if not timeouts.any():
        timeouts = _infer_timeouts(arrays, terminals, spec.task.horizon, where)
    ends = np.flatnonzero(terminals | timeouts) + 1  # steps after the last end are a fragment, whose return is unknown
    if len(ends) == 0:
        raise DtkitError(f"{path} has no episodes: no step is marked in `terminals` or `timeouts`. Mark each last one.")

    parts = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    continuous = takes_amounts(spec)
    episodes = []
    for index, part in enumerate(parts):
        observations = arrays["observations"][part]
        if "next_observations" in arrays:
            observations = np.concatenate([observations, arrays["next_observations"][part][-1:]])
        episode = make_episode(
            f"{path}, episode {index}",
            observations,
            arrays["actions"][part],
            arrays["rewards"][part],
            continuous=continuous,
            terminated=bool(terminals[part][-1]),
            quality=_quality(path.name),
            origin="d4rl",
            source=path.name,
            name=f"episode_{index}",
        )
        episodes.append(episode)
    episodes, spec = adopt(episodes, spec, where)

    if isinstance(spec.task, Walker) and "infos/qpos" in arrays and "infos/qvel" in arrays:
        states = np.column_stack([np.zeros(len(terminals)), arrays["infos/qpos"], arrays["infos/qvel"]])
        episodes = _with_states(episodes, [states[part] for part in parts], spec)
    return Dataset(episodes, spec)
