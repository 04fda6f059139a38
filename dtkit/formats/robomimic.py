"""robomimic's files, robosuite's own recordings, and the files that `Dataset.save` writes in that format."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtkit.data import hdf5, saved
from dtkit.data.arrays import check_lengths, column, flatten, layout_of, make_episode
from dtkit.data.dataset import Dataset
from dtkit.data.spool import spooled
from dtkit.episodes import Episode, Rows, Scene
from dtkit.errors import DtkitError, check_choice
from dtkit.progress import progress_bar
from dtkit.sim.env import StateEnv
from dtkit.tasks import env_args
from dtkit.tasks.arms.arm import OBSERVATION_KEYS, Arm
from dtkit.tasks.function import Function
from dtkit.tasks.task import Task

KINDS = {"ph": "proficient", "mh": "multi-operator", "mg": "machine"}
SKILLS = ("better", "okay", "worse")
HAND = "robot0_eef_pos"
NO_SIMULATOR = "To train on its stored observations with no simulator, pass task='custom'."

Labels = dict[str, dict[str, Any]]  # of each demo, by its name


def _file(path: Path) -> Path:
    return path / "demo.hdf5" if path.is_dir() else path  # robosuite records into a folder


def matches(path: Path) -> bool:
    return hdf5.has_group(_file(path), "data")


def source_of(path: Path) -> str:
    """The official files share a name, and differ by folder."""
    return f"{path.parent.name}/{path.name}" if path.parent.name in KINDS else path.name


def _labels(source: str, name: str, masks: tuple[str, ...]) -> dict[str, Any]:
    hints = [mask for mask in masks if mask in SKILLS]
    hints += [KINDS[word] for word in re.split(r"[^a-z0-9]+", source.lower()) if word in KINDS]
    return {"quality": (*hints, "unlabelled")[0], "origin": "file", "source": source, "name": name, "masks": masks}


def _has_states(demo: h5py.Group) -> bool:
    return "states" in demo and bool(hdf5.array(demo, "states").size)


def _model_file(demo: h5py.Group) -> str:
    return hdf5.text(demo.attrs.get("model_file", ""))


def _stated(data: h5py.Group) -> tuple[str, dict[str, Any]] | None:
    """The environment's name and settings, where the file gives them."""
    if "env_args" in data.attrs:
        stated = hdf5.json_attribute(data, "env_args")
        return stated.get("env_name") or hdf5.text(data.attrs["env"]), stated.get("env_kwargs", {})
    if "env_info" in data.attrs:
        stated = hdf5.json_attribute(data, "env_info")
        return stated.get("env_name") or hdf5.text(data.attrs["env"]), stated
    return None


def _task(data: h5py.Group, first: h5py.Group, given: Task | None) -> Task:
    if given and not isinstance(given, Arm) and (not given.engines or isinstance(given, Function)):
        return given
    stated = _stated(data)
    try:
        if stated is None:
            state = hdf5.array(first, "states")[0] if _has_states(first) else ()
            return env_args.task_from_model(_model_file(first), state, given)
        task = env_args.task_from_settings(*stated)
    except DtkitError as error:
        if stated is not None and not _has_states(first):  # nothing to restore, so any task can train
            return Task(stated[0])
        raise DtkitError(f"{data.file.filename}: {error}. {NO_SIMULATOR}") from error
    if given is not None and given.env != task.env:
        raise DtkitError(f"{data.file.filename} holds {task}, not {given}. Leave task= out.")
    return task


def _check_actions(env: StateEnv, episodes: Sequence[Episode], where: str) -> None:
    """Step a few recorded actions from their states. The hand must land near where it was recorded."""
    misses, moves = [], []
    for episode in episodes[:: 1 + len(episodes) // 8]:
        assert episode.states is not None
        env.scene = episode.scene
        env.begin(episode.states[0])
        for step in range(0, len(episode) - 1, 1 + len(episode) // 5):
            before, after = episode.observations[step : step + 2, :3]
            env.restore(episode.states[step])
            env.move(episode.actions[step].astype(float))
            misses.append(np.linalg.norm(env.read().observation[:3] - after))
            moves.append(np.linalg.norm(after - before))
    if misses and np.median(misses) > max(0.001, np.median(moves) / 2):
        raise DtkitError(
            f"{where}: stepped from its states, its actions put the hand {1000 * np.median(misses):.0f} mm from where "
            f"it went, so they are not for the controller that `env_args` names. Correct it there. {NO_SIMULATOR}"
        )


def _read_recording(demo: h5py.Group, task: Arm, env: StateEnv) -> tuple[Rows, Rows, Scene, Rows | None]:
    """A demo's states, actions and scene, and where it says the hand was."""
    where = hdf5.place(demo)
    states = hdf5.read(demo, "states").astype(float)
    actions = hdf5.read(demo, "actions").astype(float)
    hand = hdf5.read(demo, f"obs/{HAND}") if f"obs/{HAND}" in demo else None
    steps = states[:-1] if len(states) == len(actions) + 1 else states
    check_lengths(where, states=steps, actions=actions, obs=hand, rewards=demo.get("rewards"))
    task.check_recording(env, states, actions, where)
    return states, task.limit(actions), task.read_scene(_model_file(demo), where), hand


def _has_absolute_actions(demo: h5py.Group, task: Arm, env: StateEnv) -> bool:
    """They lie where the hand is. Diffusion Policy publishes such files with the `env_args` of the original."""
    states, actions, scene, _ = _read_recording(demo, task, env)
    if task.controller["type"] != "OSC_POSE":
        return False
    hand = env.rebuild(states[:20], actions[:20], scene).observations[:, :3]
    return bool(np.median(np.abs(actions[:20, :3] - hand).max(1)) < 0.1)


def _from_states(data: h5py.Group, labels: Labels, task: Arm) -> Dataset:
    keys = ("states", "actions", f"obs/{HAND}")
    hdf5.check_size(hdf5.array(data[name], key) for name in labels for key in keys if key in data[name])
    try:
        env = task.make_env()
    except DtkitError as error:
        raise DtkitError(f"{data.file.filename}: {error}. {NO_SIMULATOR}") from error

    if not task.is_absolute and _has_absolute_actions(data[next(iter(labels))], task, env):
        return _from_states(data, labels, env_args.with_absolute_actions(task))

    # Everything is checked before the slow part begins. It is read again there, so that it need not fit in memory.
    for name in labels:
        _read_recording(data[name], task, env)

    def rebuild(name: str) -> Episode:
        states, actions, scene, hand = _read_recording(data[name], task, env)
        episode = env.rebuild(states, actions, scene, **labels[name])
        if hand is not None and np.median(np.abs(episode.observations[:, :3] - hand).max(1)) > 0.03:
            raise DtkitError(
                f"{hdf5.place(data[name])}: restored in {task}, its states put the hand elsewhere than its "
                f"observations do, so it had another robot or scene. Add its `env_args`. {NO_SIMULATOR}"
            )
        bar.update()
        return episode

    with env, progress_bar("Rebuilding observations", len(labels), "episode") as bar:
        episodes = spooled(map(rebuild, labels))
        _check_actions(env, episodes, data.file.filename)
    return Dataset(episodes, task)


def _observation_keys(demo: h5py.Group) -> list[str]:
    """The paper's inputs if they are there; otherwise everything that is not an image."""
    if "obs" not in demo:
        raise DtkitError(f"{hdf5.place(demo)} has neither `obs` nor `states` to restore. Repair or drop it.")
    keys = sorted(key for key in demo["obs"] if hdf5.array(demo["obs"], key).ndim <= 2)
    return list(OBSERVATION_KEYS) if set(OBSERVATION_KEYS) <= set(keys) else keys


def _success_reward(data: h5py.Group, task: Task, rewards: np.ndarray) -> float | None:
    """What robosuite pays for success, and for nothing less, in this file. `dones` means different things in each."""
    _, settings = _stated(data) or ("", {})
    paid = np.unique(rewards[rewards != 0])
    if len(paid) == 1 and not settings.get("reward_shaping"):
        return float(paid[0]) if paid[0] > 0 else None
    if "reward_scale" not in settings:
        return 1.0 if rewards.max() <= 1 + 1e-6 else None
    if settings["reward_scale"] is None:
        return task.unscaled_reward if isinstance(task, Arm) else None
    return float(settings["reward_scale"])


def _from_observations(data: h5py.Group, labels: Labels, task: Task, wanted: Sequence[str] | None) -> Dataset:
    first = data[next(iter(labels))]
    keys, cameras = _observation_keys(first), []
    wanted = task.keys if isinstance(task, Function) else wanted
    if wanted and not set(wanted) <= set(keys):
        for key in wanted:
            check_choice(f"key for {data.file.filename}", key, first["obs"])
        cameras = [key for key in wanted if hdf5.array(first["obs"], key).ndim == 4]
        keys = [key for key in wanted if key not in cameras]
    paths = [*(f"obs/{key}" for key in keys), "actions", "rewards"]
    hdf5.check_size(hdf5.array(data[name], path) for name in labels for path in paths)
    from_robosuite = isinstance(task, Arm) or HAND in first["obs"]
    layout = layout_of({key: hdf5.read(first, f"obs/{key}") for key in keys}, hdf5.place(first)) if keys else ()
    offline = Task(task.name, options={"ends_at_success": True} if from_robosuite else {}, named=layout)
    offline = replace(offline, cameras=tuple(cameras), chosen=None if keys else ())

    rewards = {name: column(hdf5.read(data[name], "rewards"), "rewards", hdf5.place(data[name])) for name in labels}
    every = np.concatenate(list(rewards.values()))
    if from_robosuite:
        full = _success_reward(data, task, every)
    else:  # 1 on success, unless it is a reward for staying alive
        full = 1.0 if np.isin(every, (0, 1)).all() and not any(each[0] for each in rewards.values()) else None

    episodes = []
    for name in labels:
        demo, where = data[name], hdf5.place(data[name])
        parts = dict.fromkeys(cameras, rewards[name]) | {key: hdf5.read(demo, f"obs/{key}") for key in keys}
        observations = flatten(parts, offline, where)
        labels[name]["films"] = tuple(hdf5.film(demo, f"obs/{camera}") for camera in cameras)
        success = None if full is None else rewards[name] >= full * (1 - 1e-6)
        terminated = bool(from_robosuite and success is not None and success[-1])
        actions = hdf5.read(demo, "actions")
        episodes.append(
            make_episode(where, observations, actions, rewards[name], success, terminated=terminated, **labels[name])
        )

    if isinstance(task, Function):  # a user's function
        arranged = (replace(each, observations=task.arranged(offline, each.observations, None)) for each in episodes)
        return Dataset(*task.adopt(list(arranged), data.file.filename))
    if not isinstance(task, Arm) or keys != list(OBSERVATION_KEYS) or cameras:
        return Dataset(episodes, offline)
    if any(task.from_any_release(episode.observations) is None for episode in episodes):
        return Dataset(episodes, offline)
    # In the simulator's units, as rollouts are paid and as the same file with states would give.
    scaled = [replace(each, dense=each.dense / (full or 1), rewards=each.dense / (full or 1)) for each in episodes]
    return Dataset(*task.adopt(scaled, data.file.filename))


def read(path: Path, task: Task | None, keys: Sequence[str] | None) -> Dataset:
    path = _file(path)
    with hdf5.opened(path) as file:
        if saved.is_ours(file):
            episodes, stored, rule = saved.read(file)
            try:
                return Dataset(episodes, stored.bound(task), rule)
            except DtkitError as error:
                raise DtkitError(f"{path}: {error}") from None
        data, masks = file["data"], hdf5.masks_by_demo(file)
        labels = {name: _labels(source_of(path), name, masks.get(name, ())) for name in hdf5.demo_names(file)}
        first = data[next(iter(labels))]
        if "states" in first:
            hdf5.check_size([hdf5.array(first, "states")])
        task = _task(data, first, task)
        if isinstance(task, Arm) and _has_states(first):
            return _from_states(data, labels, task)
        return _from_observations(data, labels, task, keys)
