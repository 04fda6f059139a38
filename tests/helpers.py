"""Files and servers as the outside world makes them, with none of dtkit's own writers."""

import json
import subprocess
import sys
import time
import warnings
from dataclasses import fields

import gymnasium
import h5py
import imageio.v2 as imageio
import minari
import nbformat
import numpy as np
import pyarrow.parquet
import zarr

import dtkit as dt
from dtkit.sim.suite import robosuite
from dtkit.tasks.arms.stock import OBSERVATION_KEYS

FLAT_CONTROLLER = {
    "type": "OSC_POSE", "input_max": 1, "input_min": -1, "kp": 150, "damping": 1, "impedance_mode": "fixed",
    "output_max": [0.05, 0.05, 0.05, 0.5, 0.5, 0.5], "output_min": [-0.05, -0.05, -0.05, -0.5, -0.5, -0.5],
    "kp_limits": [0, 300], "damping_limits": [0, 10], "position_limits": None, "orientation_limits": None,
    "uncouple_pos_ori": True, "control_delta": True, "interpolation": None, "ramp_ratio": 0.2,
}  # fmt: skip


def small(**changes):
    return dt.Config(**{"steps": 20, "width": 16, "layers": 1, "batch": 16} | changes)


def stock(name, **settings):
    settings = {"robots": "Panda", "reward_shaping": True, "seed": 0, "ignore_done": True} | settings
    return robosuite().make(name, has_offscreen_renderer=False, use_camera_obs=False, **settings)


def stock_observation(env):
    """Brought up to date with the state, as when robomimic restores one."""
    env.sim.forward()
    env._update_observables(force=True)
    seen = env._get_observations(force_update=True)
    return {key: seen["object-state" if key == "object" else key].copy() for key in OBSERVATION_KEYS}


def record(name, steps=8, **settings):
    """One random episode of stock robosuite, as a demo's arrays."""
    env, rng, rows = stock(name, **settings), np.random.default_rng(0), []
    env.reset()
    for _ in range(steps):
        action = rng.uniform(-1, 1, env.action_dim)
        row = {f"obs/{key}": value for key, value in stock_observation(env).items()}
        row |= {"states": env.sim.get_state().flatten(), "actions": action}
        env.step(action)
        env.sim.forward()
        rows.append(row | {"rewards": env.reward(action), "dones": 0})
    return {key: np.array([row[key] for row in rows]) for key in rows[0]} | {"model_file": env.model.get_xml()}


def flat(demo):
    return np.hstack([demo[f"obs/{key}"] for key in OBSERVATION_KEYS])


def write_demos(path, demos, env=None, masks=(), without=(), **settings):
    demos = demos if isinstance(demos, dict) else {f"demo_{index}": demo for index, demo in enumerate(demos)}
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        if env:
            data.attrs["env_args"] = json.dumps({"env_name": env, "type": 1, "env_kwargs": settings})
        for name, demo in demos.items():
            group = data.create_group(name)
            for key, value in demo.items():
                if key.partition("/")[0] not in without:
                    (group.attrs if key == "model_file" else group)[key] = value
        for name, members in dict(masks).items():
            file[f"mask/{name}"] = np.array(members, dtype="S")
    return path


def write_d4rl(path, sizes=(11, 3), **changes):
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(12, sizes[0]))
    observations[:, sizes[0] // 2] = np.arange(12) - 1.5  # the forward speed, which a walker's reward follows
    arrays = {"observations": observations, "actions": rng.uniform(-1, 1, (12, sizes[1]))}
    arrays |= {"rewards": np.arange(12.0), "terminals": np.arange(12) == 3, "timeouts": np.arange(12) == 9}
    with h5py.File(path, "w") as file:
        file.update({name: array for name, array in (arrays | changes).items() if array is not None})
    return path


def write_zarr(path, episodes):
    """Diffusion Policy's layout."""
    arrays = {
        "data/state": np.concatenate([each.observations for each in episodes]),
        "data/action": np.concatenate([each.actions for each in episodes]),
        "meta/episode_ends": np.cumsum([len(each) for each in episodes]),
    }
    store = zarr.open_group(str(path), mode="w", zarr_format=2)
    for name, array in arrays.items():
        store.create_array(name, data=array, chunks=(16, *array.shape[1:]))
    return path


def write_lerobot(folder, version, lengths=(5, 7, 4), names=None):
    """Its camera's grey level is ten times the step's number in the whole dataset, as its state is that number."""
    ends, is_shared = np.cumsum(lengths), version == "v3.0"
    index = np.arange(ends[-1])
    episode = np.repeat(np.arange(len(lengths)), lengths)
    table = pyarrow.table(
        {
            "observation.state": [[float(each), 1.0] for each in index],
            "action": [[np.sin(each), np.cos(each)] for each in index],
            "episode_index": episode,
            "frame_index": (step := index - np.repeat(ends - lengths, lengths)),
            "timestamp": np.float32(step / 30),
            "task_index": 0 * index,
        }
    )
    file = (
        "chunk-{chunk_index:03d}/file-{file_index:03d}"
        if is_shared
        else "chunk-{episode_chunk:03d}/episode_{episode_index:06d}"
    )
    features = {name: {"dtype": "float32", "shape": [2], "names": names} for name in ("observation.state", "action")}
    features["observation.images.top"] = {"dtype": "video", "shape": [32, 48, 3]}
    info = {"codebase_version": version, "fps": 30, "chunks_size": 1000, "total_episodes": len(lengths)}
    info |= {
        "features": features,
        "data_path": f"data/{file}.parquet",
        "video_path": f"videos/{{video_key}}/{file}.mp4",
    }
    listings = [{"episode_index": number, "length": length} for number, length in enumerate(lengths)]

    def place(name):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    for number in [0] if is_shared else range(len(lengths)):
        rows = index if is_shared else index[episode == number]
        names = {"chunk_index": 0, "file_index": 0, "episode_chunk": number // 1000, "episode_index": number}
        pyarrow.parquet.write_table(table.take(rows), place(info["data_path"].format(**names)))
        video = place(info["video_path"].format(**names, video_key="observation.images.top"))
        imageio.mimwrite(video, [np.full((32, 48, 3), 10 * each % 250, np.uint8) for each in rows], fps=30, quality=9)
    place("meta/info.json").write_text(json.dumps(info))
    if is_shared:
        for listing, start in zip(listings, ends - lengths, strict=True):
            groups = ("data", "videos/observation.images.top")
            listing |= {f"{group}/{name}_index": 0 for group in groups for name in ("chunk", "file")}
            listing["videos/observation.images.top/from_timestamp"] = start / 30
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist(listings), place("meta/episodes/chunk-000/file-000.parquet")
        )
    else:
        place("meta/episodes.jsonl").write_text("\n".join(map(json.dumps, listings)))
    return folder


def chase(observation, reach=40):
    """A Push-T agent that runs into the block."""
    return observation[:2] + (observation[2:4] - observation[:2]).clip(-reach, reach)


def arrays_of(data, *names):
    return [[getattr(each, name) for each in data] for name in names or ("observations", "actions", "rewards")]


class Stay(gymnasium.Env):
    """Succeeds from its fifth step on, and goes on paying for it. Its observation has named parts."""

    observation_space = gymnasium.spaces.Dict(clock=gymnasium.spaces.Box(0, 99), there=gymnasium.spaces.Box(0, 1))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return {"clock": np.zeros(1), "there": np.zeros(1)}, {}

    def step(self, action):
        self.steps += 1
        there = self.steps >= 5
        seen = {"clock": np.full(1, self.steps), "there": np.full(1, there)}
        return seen, 2.0 * there, False, False, {"is_success": there}


gymnasium.register("Staying-v0", Stay, max_episode_steps=20)


def make_minari(name, env_id="Walker2d-v5"):
    env, buffers = gymnasium.make(env_id), []
    env.action_space.seed(0)
    for seed in range(2):
        start, actions = env.reset(seed=seed)[0], [env.action_space.sample() for _ in range(6)]
        seen, rewards, *ends, _ = map(list, zip(*map(env.step, actions), strict=True))
        arrays = {"observations": np.array([start, *seen]), "actions": np.array(actions), "rewards": rewards}
        buffers.append(minari.data_collector.EpisodeBuffer(**arrays, terminations=ends[0], truncations=ends[1]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about its missing authors
        return minari.create_dataset_from_buffers(name, buffers, env)


def assert_same(first, second):
    assert (first.spec, len(first)) == (second.spec, len(second))
    for one, other in zip(first, second, strict=True):
        for field in fields(one):
            np.testing.assert_array_equal(getattr(one, field.name), getattr(other, field.name), field.name, strict=True)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def python(*words, **options):
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **options)


def write_notebook(path, *cells):
    """Text is a code cell."""
    cells = [nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    path.parent.mkdir(exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value
