"""robomimic's files, robosuite's own recordings, and the files that `Dataset.save` writes in that format."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtkit.data import hdf5, saved
from dtkit.data.arrays import adopt, check_lengths, column, flatten, layout_of, make_episode, without_simulator
from dtkit.data.dataset import Dataset
from dtkit.data.spool import spooled
from dtkit.formats import downloads
from dtkit.records.episodes import Episode, Rows, Scene
from dtkit.records.pictures import is_picture
from dtkit.sim.env import StateEnv
from dtkit.support.errors import DtkitError, check_choice
from dtkit.support.progress import progress_bar
from dtkit.tasks.arms.arm import Arm
from dtkit.tasks.arms.env_args import basic
from dtkit.tasks.arms.panda import PandaTask
from dtkit.tasks.arms.stock import OBSERVATION_KEYS
from dtkit.tasks.finding import TASKS, arm_task
from dtkit.tasks.function import Function
from dtkit.tasks.spec import Spec
from dtkit.tasks.task import Recorded, Task

KINDS = {"ph": "proficient", "mh": "multi-operator", "mg": "machine"}
PUBLISHED = {
    "lift": ("ph", "mh", "mg"),
    "can": ("ph", "mh", "mg"),
    "square": ("ph", "mh"),
    "tool_hang": ("ph",),
    "transport": ("ph", "mh"),
}
NAMES = [f"robomimic/{task}-{kind}" for task, kinds in PUBLISHED.items() for kind in kinds]
NAMES += [f"robomimic/{task}-all" for task, kinds in PUBLISHED.items() if len(kinds) > 1]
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


def fetch(name: str) -> list[Path]:
    task, wanted = name.removeprefix("robomimic/").split("-")
    kinds = [kind for kind in PUBLISHED[task] if wanted in (kind, "all")]
    files = [f"v1.5/{task}/{kind}/low_dim{'_sparse' * (kind == 'mg')}_v15.hdf5" for kind in kinds]
    return [downloads.from_hub(name, "robomimic/robomimic_datasets", file) for file in files]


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
    for name in ("env_args", "env_info"):
        if name in data.attrs:
            stated = hdf5.json_attribute(data, name)
            settings = stated.get("env_kwargs", {}) if name == "env_args" else stated
            return stated.get("env_name") or hdf5.text(data.attrs["env"]), settings
    return None


def _task_from_model(demo: h5py.Group, given: Task | None) -> Task:
    """For a file without `env_args`. Its `model_file` is searched as text, and no path in it is opened."""
    xml = _model_file(demo)
    robots, grippers = (set(re.findall(rf"{folder}/(\w+)/", xml)) for folder in ("assets/robots", "grippers/meshes"))
    if robots - {"panda"} or grippers - {"panda_gripper"}:
        raise DtkitError(
            f"it was recorded with {' and '.join(sorted(robots | grippers))}, not the default Panda, and has no "
            "`env_args` to give the controller; add them"
        )
    if given is not None:
        return given
    state = hdf5.array(demo, "states")[0] if _has_states(demo) else np.zeros(0)
    known = {name: task for name, task in TASKS.items() if isinstance(task, PandaTask)}
    for task in known.values():
        if task.in_use(xml, state):
            return task
    raise DtkitError(f"it does not say which task it holds; pass task= as one of {', '.join(known)}")


def _task(data: h5py.Group, first: h5py.Group, given: Task | None) -> Task:
    if isinstance(given, Recorded | Function):
        return given
    stated = _stated(data)
    try:
        if stated is None:
            return _task_from_model(first, given)
        task = arm_task(*stated)
    except DtkitError as error:
        if stated is not None and not _has_states(first):  # nothing to restore, so any task can train
            return Recorded(stated[0])
        raise DtkitError(f"{data.file.filename}: {error}. {NO_SIMULATOR}") from error
    if given is not None and given.env != task.env:
        raise DtkitError(f"{data.file.filename} holds {task.name}, not {given.name}. Leave task= out.")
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
        env = Spec(task).make_env()
    except DtkitError as error:
        raise DtkitError(f"{data.file.filename}: {error}. {NO_SIMULATOR}") from error

    if not task.is_absolute and _has_absolute_actions(data[next(iter(labels))], task, env):
        arm = task.controller | {"input_type": "absolute", "input_ref_frame": "world"}
        controller = basic(arm, task.options.get("robots", "Panda"))
        return _from_states(data, labels, arm_task(task.env, task.options | {"controller_configs": controller}))

    # Everything is checked before the slow part begins. It is read again there, so that it need not fit in memory.
    for name in labels:
        _read_recording(data[name], task, env)

    def rebuild(name: str) -> Episode:
        states, actions, scene, hand = _read_recording(data[name], task, env)
        episode = env.rebuild(states, actions, scene, **labels[name])
        if hand is not None and np.median(np.abs(episode.observations[:, :3] - hand).max(1)) > 0.03:
            raise DtkitError(
                f"{hdf5.place(data[name])}: restored in {task.name}, its states put the hand elsewhere than its "
                f"observations do, so it had another robot or scene. Add its `env_args`. {NO_SIMULATOR}"
            )
        bar.update()
        return episode

    with env, progress_bar("Rebuilding observations", len(labels), "episode") as bar:
        episodes = spooled(map(rebuild, labels))
        _check_actions(env, episodes, data.file.filename)
    return Dataset(episodes, Spec(task))


def _as_stored(demo: h5py.Group, task: Task, wanted: Sequence[str]) -> Spec:
    """With no simulator. The usual keys are the paper's inputs of every arm, or else all that are rows of numbers."""
    if "obs" not in demo:
        raise DtkitError(f"{hdf5.place(demo)} has neither `obs` nor `states` to restore. Repair or drop it.")
    shapes = {key: hdf5.array(demo["obs"], key).shape[1:] for key in sorted(demo["obs"])}
    keys = [key for key, shape in shapes.items() if len(shape) <= 1]
    if set(OBSERVATION_KEYS) <= set(keys):
        others = [key for key in keys if key not in OBSERVATION_KEYS]
        other_arms = [key for key in others if re.sub(r"\d+", "0", key) in OBSERVATION_KEYS]
        keys = [*OBSERVATION_KEYS, *other_arms]
    for key in wanted:
        check_choice(f"key for {demo.file.filename}", key, shapes)
    cameras = tuple(key for key in wanted if len(shapes[key]) > 2 or is_picture(shapes[key]))
    if not set(wanted) <= set(keys):
        keys = [key for key in wanted if key not in cameras]
    hdf5.check_size(hdf5.array(demo["obs"], key) for key in keys)
    layout = layout_of({key: hdf5.read(demo, f"obs/{key}") for key in keys}, hdf5.place(demo)) if keys else ()
    from_robosuite = isinstance(task, Arm) or HAND in shapes
    options = {"ends_at_success": True} if from_robosuite else {}
    return without_simulator(Recorded(task.name, options=options), layout, cameras)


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


def _from_observations(data: h5py.Group, labels: Labels, spec: Spec, wanted: Sequence[str], size: int) -> Dataset:
    task = spec.task
    offline = _as_stored(data[next(iter(labels))], task, spec.keys if isinstance(task, Function) else wanted)
    paths = [*(f"obs/{key}" for key in offline.slices), "actions", "rewards"]
    hdf5.check_size(hdf5.array(data[name], path) for name in labels for path in paths)
    from_robosuite = offline.task.scoring.ends_at_success

    rewards = {name: column(hdf5.read(data[name], "rewards"), "rewards", hdf5.place(data[name])) for name in labels}
    every = np.concatenate(list(rewards.values()))
    if from_robosuite:
        full = _success_reward(data, task, every)
    else:  # 1 on success, unless it is a reward for staying alive
        full = 1.0 if np.isin(every, (0, 1)).all() and not any(each[0] for each in rewards.values()) else None

    episodes = []
    for name in labels:
        demo, where = data[name], hdf5.place(data[name])
        parts = dict.fromkeys(offline.cameras) | {key: hdf5.read(demo, f"obs/{key}") for key in offline.slices}
        observations = flatten(parts, offline, len(rewards[name]), where)
        labels[name]["films"] = tuple(hdf5.film(demo, f"obs/{camera}", size) for camera in offline.cameras)
        success = None if full is None else rewards[name] >= full * (1 - 1e-6)
        terminated = bool(from_robosuite and success is not None and success[-1])
        actions = hdf5.read(demo, "actions")
        episode = make_episode(where, observations, actions, rewards[name], success, **labels[name])
        episodes.append(replace(episode, terminated=terminated))

    if isinstance(task, Function):
        arranged = (replace(each, observations=spec.arranged(offline, each.observations, None)) for each in episodes)
        return Dataset(*adopt(list(arranged), spec, data.file.filename))
    if not isinstance(task, PandaTask) or offline.keys != OBSERVATION_KEYS:
        return Dataset(episodes, offline)
    if any(task.from_any_release(episode.observations) is None for episode in episodes):
        return Dataset(episodes, offline)
    # In the simulator's units, as rollouts are paid and as the same file with states would give.
    scaled = [replace(each, dense=each.dense / (full or 1), rewards=each.dense / (full or 1)) for each in episodes]
    return Dataset(*adopt(scaled, spec, data.file.filename))


def read(path: Path, spec: Spec | None, keys: Sequence[str] | None, size: int) -> Dataset:
    path = _file(path)
    with hdf5.opened(path) as file:
        if saved.is_ours(file):
            episodes, stored, rule = saved.read(file)
            try:
                return Dataset(episodes, stored.bound(spec), rule)
            except DtkitError as error:
                raise DtkitError(f"{path}: {error}") from None
        data, masks = file["data"], hdf5.masks_by_demo(file)
        labels = {name: _labels(source_of(path), name, masks.get(name, ())) for name in hdf5.demo_names(file)}
        first = data[next(iter(labels))]
        if "states" in first:
            hdf5.check_size([hdf5.array(first, "states")])
        task = _task(data, first, spec.task if spec else None)
        if isinstance(task, Arm) and _has_states(first):
            return _from_states(data, labels, task)
        spec = spec if spec and isinstance(task, Function) else Spec(task)
        return _from_observations(data, labels, spec, keys or (), size)
