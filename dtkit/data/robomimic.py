"""Reading robomimic's files and robosuite's own recordings."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import h5py
import numpy as np

from dtkit.data import env_args, hdf5, rebuild
from dtkit.data.arrays import check_lengths, column, make_episode
from dtkit.data.dataset import Dataset
from dtkit.episodes import Episode
from dtkit.errors import DtkitError
from dtkit.progress import progress_bar
from dtkit.sim.base import ArmEnv
from dtkit.sim.envs import make_env
from dtkit.sim.suite import CUBE_SIZES, OBSERVATION_KEYS
from dtkit.sim.tasks import Task

KINDS = {"ph": "proficient", "mh": "multi-operator", "mg": "machine"}
SKILLS = ("better", "okay", "worse")


def source_of(path: Path) -> str:
    """The official files share a name, and differ by folder."""
    return f"{path.parent.name}/{path.name}" if path.parent.name in KINDS else path.name


def _labels(source: str, name: str, masks: tuple[str, ...]) -> dict[str, Any]:
    hints = [mask for mask in masks if mask in SKILLS]
    hints += [KINDS[word] for word in re.split(r"[^a-z0-9]+", source.lower()) if word in KINDS]
    return {"quality": (*hints, "unlabelled")[0], "origin": "file", "source": source, "name": name, "masks": masks}


def _has_states(demo: h5py.Group) -> bool:
    return "states" in demo and bool(hdf5.array(demo, "states").size)


def _model(demo: h5py.Group) -> str:
    return hdf5.text(demo.attrs.get("model_file", ""))


def _scene(demo: h5py.Group, task: Task) -> tuple[float, ...]:
    if task.env != "Lift":
        return ()
    cube = re.search(r"<geom [^<>]{0,999}name=\"cube_g0\"[^<>]*", _model(demo))
    size = cube and re.search(r' size="([^"]*)"', cube[0])
    scene = tuple(map(float, size[1].split())) if size else (sum(CUBE_SIZES) / 2,) * 3
    if len(scene) != 3 or not all(0 < half < 1 for half in scene):
        raise DtkitError(f"{hdf5.place(demo)}: its cube has the size {scene}. Repair `model_file`, or drop it.")
    return scene


def _task(file: h5py.File, first: h5py.Group, given: Task | None) -> Task:
    data = file["data"]
    stated = next((hdf5.json_attribute(data, name) for name in ("env_args", "env_info") if name in data.attrs), None)
    try:
        if stated is None:
            state = hdf5.array(first, "states")[0] if _has_states(first) else ()
            return env_args.task_from_model(_model(first), state, given)
        name = stated.get("env_name") or hdf5.text(data.attrs["env"])
        task = env_args.task_from_settings(name, stated.get("env_kwargs", {} if "env_args" in data.attrs else stated))
    except DtkitError as error:
        if stated is not None and not _has_states(first):  # nothing to restore, so any task can train
            return Task(str(stated.get("env_name")), "none")
        raise DtkitError(
            f"{file.filename}: {error}. To train on its stored observations with no simulator, pass task='custom'."
        ) from error
    if given is not None and given.env != task.env:
        raise DtkitError(f"{file.filename} holds {task}, not {given}. Leave task= out.")
    return task


def _observation_names(demo: h5py.Group) -> list[str]:
    """The paper's inputs if they are there; otherwise everything that is not an image."""
    if "obs" not in demo:
        raise DtkitError(f"{hdf5.place(demo)} has neither `obs` nor `states` to restore. Repair or drop it.")
    names = sorted(name for name in demo["obs"] if hdf5.array(demo["obs"], name).ndim <= 2)
    return [f"obs/{name}" for name in (OBSERVATION_KEYS if set(OBSERVATION_KEYS) <= set(names) else names)]


def _restored(data: h5py.Group, labels: dict[str, dict[str, Any]], task: Task) -> Dataset:
    hdf5.check_size(
        hdf5.array(data[name], key)
        for name in labels
        for key in ("states", "actions", "obs/robot0_eef_pos")
        if key in data[name]
    )
    try:
        env = cast(ArmEnv, make_env(task))
    except DtkitError as error:
        raise DtkitError(f"{data.file.filename}: {error}. Pass task='custom' to train with no simulator.") from error
    # Everything is checked before the slow part begins.
    recordings = {}
    for name in labels:
        demo = data[name]
        states, actions = (hdf5.read(demo, key).astype(float) for key in ("states", "actions"))
        hand = hdf5.read(demo, "obs/robot0_eef_pos") if "obs/robot0_eef_pos" in demo else None
        steps = states[:-1] if len(states) == len(actions) + 1 else states
        check_lengths(hdf5.place(demo), states=steps, actions=actions, obs=hand, rewards=demo.get("rewards"))
        rebuild.check_recording(env, states, actions, hdf5.place(demo))
        recordings[name] = states, actions, _scene(demo, task), hand
    episodes = []
    with env, progress_bar("Rebuilding observations", len(labels), "episode") as bar:
        for name in labels:
            states, actions, scene, hand = recordings.pop(name)
            episodes.append(rebuild.from_states(env, states, actions, scene, **labels[name]))
            if hand is not None and np.median(np.abs(episodes[-1].observations[:, :3] - hand).max(1)) > 0.03:
                raise DtkitError(
                    f"{hdf5.place(data[name])}: restored in {task}, its states put the hand elsewhere than its "
                    "observations do, so it had another robot or scene. Add its `env_args`, or pass task='custom'."
                )
            bar.update()
    return Dataset(tuple(episodes), task)


def _stored(data: h5py.Group, labels: dict[str, dict[str, Any]], task: Task) -> Dataset:
    keys = _observation_names(data[next(iter(labels))])
    hdf5.check_size(hdf5.array(data[name], key) for name in labels for key in (*keys, "actions", "rewards"))
    episodes: list[Episode] = []
    for name in labels:
        demo, where = data[name], hdf5.place(data[name])
        parts = {key: hdf5.read(demo, key) for key in keys}
        check_lengths(where, **parts)
        rewards = column(hdf5.read(demo, "rewards"), "rewards", where)
        # robosuite's reward, shaped or not, is 1 exactly on success. `dones` means different things in different files.
        sparse = rewards[0] == 0 and np.isin(rewards, (0, 1)).all()  # not a reward for staying alive
        successes = rewards >= 1 if sparse or task.is_arm or "obs/robot0_eef_pos" in keys else False
        seen = np.column_stack(list(parts.values()))
        episodes.append(make_episode(where, seen, hdf5.read(demo, "actions"), rewards, successes, **labels[name]))
    known: list[Any] = [None]
    if task.engine == "compiled" and keys == [f"obs/{key}" for key in OBSERVATION_KEYS]:
        known = [rebuild.in_known_layout(task.name, episode.observations) for episode in episodes]
    if any(seen is None for seen in known) or episodes[0].actions.shape[1:] != (7,):
        return Dataset(tuple(episodes), Task(task.name, "none"))
    episodes = [
        replace(each, observations=seen.astype(np.float32), actions=each.actions.clip(-1, 1), final_observation=None)
        for each, seen in zip(episodes, known, strict=True)
    ]
    sparse = all(np.isin(episode.dense, (0, 1)).all() for episode in episodes)
    return Dataset(tuple(episodes), replace(task, sparse=sparse))


def read(file: h5py.File, given: Task | None) -> Dataset:
    data, masks, source = file["data"], hdf5.masks_by_demo(file), source_of(Path(file.filename))
    labels = {name: _labels(source, name, masks.get(name, ())) for name in hdf5.demo_names(file)}
    first = data[next(iter(labels))]
    if "states" in first:
        hdf5.check_size([hdf5.array(first, "states")])
    task = given if given and given.engine == "none" else _task(file, first, given)
    return (_restored if task.is_arm and _has_states(first) else _stored)(data, labels, task)
