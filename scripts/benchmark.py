"""Speeds, each beside its plain counterpart in the same run. Use an idle machine.

python scripts/benchmark.py                   # env, training, d3rlpy, evaluation and load
python scripts/benchmark.py env training      # some of them
python scripts/benchmark.py run               # a whole run of the paper's large model, meant for a GPU
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import loky
import mujoco
import numpy as np
import torch
from benchmark_readers import measured
from eager import our_optimiser, seconds, step_times

import dtkit as dt
from dtkit.sim import suite
from dtkit.sim.controller import SUBSTEPS
from dtkit.support.devices import choose_device
from dtkit.support.files import cache_folder
from dtkit.support.machine import describe_machine
from dtkit.tasks.arms.stock import OBSERVATION_KEYS
from dtkit.tasks.finding import find_spec

SCALE = 1 / 3  # the quick budget's, so that `make report` and this share their data and policy
D3RLPY = (  # and what it needs that dtkit does not
    *("d3rlpy==2.8.1", "gym", "gym-notices", "gymnasium==1.0.0", "structlog", "colorama", "scikit-learn", "joblib"),
    *("threadpoolctl", "dataclasses-json", "marshmallow<4", "typing-inspect", "mypy-extensions"),
)


def compare(label: str, ours: float, theirs: float, unit: str, note: str = "") -> None:
    print(f"{label}: {ours:.2f} {unit} against {theirs:.2f} {unit}, {theirs / ours:.1f} times faster{note}", flush=True)


def data_of(task: str, scale: float = SCALE) -> dt.Dataset:
    return dt.relabel(dt.load(f"{task}-mixed", scale=scale), dt.SuccessBonus())


def replay(env: Any, actions: np.ndarray) -> float:
    return 1000 * seconds(lambda: [env.step(action) for action in actions]) / len(actions)


def env() -> None:
    """A whole step with its observation and reward, on one core, along a scripted episode with a grasp."""
    for task in ("lift", "can", "square"):
        episode = dt.load(f"{task}-mixed", scale=0.006)[0]
        ours, theirs, times = dt.make_env(task), suite.make(find_spec(task).task.env, {}, hard_reset=False), []
        for _ in range(5):
            ours.reset(options={"state": episode.states[0]})
            theirs.reset()
            theirs.sim.set_state_from_flattened(episode.states[0])
            theirs.sim.forward()
            times.append([replay(each, episode.actions) for each in (ours, theirs)])
        compare(f"{task} step", *np.median(times, 0), "ms")


def training_steps() -> None:
    device = choose_device(None)
    for preset in ("original", "paper-small", "paper-large"):
        compare(f"{preset} training step on {device.type}", *step_times(data_of("lift"), preset, device), "ms")


def products(config: dt.Config) -> float:
    """Seconds for each weight matrix's three products a step, over every token. Attention's are left out."""
    tokens, width = config.batch * (3 * config.context - 1), config.width
    sizes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    layers = [
        (torch.randn(tokens, inputs), torch.randn(inputs, outputs), torch.randn(tokens, outputs))
        for inputs, outputs in sizes
    ]
    times = [seconds(lambda: [(x @ w, g @ w.T, x.T @ g) for x, w, g in layers]) for _ in range(9)]
    return config.layers * float(np.median(times))


def d3rlpy() -> None:
    """On the CPU. The first call installs it beside this environment's torch, in a folder of its own."""
    folder, data = cache_folder() / "d3rlpy", dt.relabel(dt.load("hopper-mixed", scale=0.05), dt.Dense())
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", folder, *D3RLPY], check=True)
    sizes = [str(array.shape[1]) for array in (data[0].observations, data[0].actions)]
    command = [sys.executable, Path(__file__).with_name("time_d3rlpy.py"), *sizes]
    ours, times = our_optimiser(data, dt.Config.preset("original"), torch.device("cpu")), []
    for _ in range(3):
        printed = subprocess.check_output(
            command, env=os.environ | {"PYTHONPATH": str(folder)}, stderr=subprocess.DEVNULL
        )
        each = [1000 * seconds(lambda: ours.step(0)) for _ in range(15)]
        times.append([np.median(each[3:]), float(printed.split()[-1])])
    compare("original training step, against d3rlpy", *np.median(times, 0), "ms")
    print(f"In float32, the matrix products of its three blocks take {1000 * products(ours.config):.0f} ms")


def stock_episodes(run: Path, seed: int, episodes: int) -> tuple[int, float]:
    """The paper's way, with robosuite's own step, reset and observations. Returns the steps and their seconds."""
    torch.set_num_threads(1)
    policy, steps = dt.load_policy(run, device="cpu"), 0
    env, start = suite.make(policy.spec.task.env, {}, seed=seed), time.perf_counter()
    for _ in range(episodes):
        seen, reward = env.reset(), 0.0
        policy.reset()
        for _ in range(policy.spec.horizon):
            parts = [seen["object-state" if key == "object" else key] for key in OBSERVATION_KEYS]
            seen, reward, *_ = env.step(policy.act(np.concatenate(parts), reward))
            steps += 1
            if env._check_success():
                break
    return steps, time.perf_counter() - start


def physics_seconds(data: dt.Dataset) -> float:
    """Bare `mj_step` calls from each state of these episodes, on one core."""
    env, total = dt.make_env(data.spec), 0.0
    spare = mujoco.MjData(env.model)
    for episode in data:
        env.reset(seed=episode.seed)
        for action in episode.actions:
            env.step(action)
            mujoco.mj_copyData(spare, env.model, env.data)
            total += seconds(lambda: mujoco.mj_step(env.model, spare, SUBSTEPS))
    return total


def evaluation_of(task: str) -> None:
    policy, cores = dt.train(data_of(task)), loky.cpu_count()
    sample = dt.evaluate(policy, episodes=10).episodes
    results = []
    ours = seconds(lambda: results.append(dt.evaluate(policy, episodes=100)))
    steps = sum(map(len, results[0].episodes))
    share = physics_seconds(sample) / sum(map(len, sample)) * steps / (ours * cores)
    with loky.ProcessPoolExecutor(cores) as pool:
        shares = [len(part) for part in np.array_split(range(100), cores)]
        counts, times = zip(*pool.map(stock_episodes, [policy.run] * cores, range(cores), shares), strict=True)
    note = f" ({steps} steps against {sum(counts)}; {share:.0%} of the cores' time inside MuJoCo)"
    compare(f"{task}, 100 episodes", ours, max(times), "s", note)


def evaluation() -> None:
    """Start-up is left out on both sides: importing, and building the first environment."""
    for task in ("lift", "can"):
        evaluation_of(task)


def _one_load(path: Path) -> str:
    load = dt.load  # its imports are left out
    return measured(load, path)


def load() -> None:
    """Up to ten times `can-mixed`, which takes 13 GB of disk. Each load has a new process, for its peak memory."""
    episode = dt.load("can-mixed", scale=0.006)[-1:]
    for count in (4400, 44_000):
        with tempfile.TemporaryDirectory() as folder:
            path = episode[[0] * count].save(Path(folder) / "can.hdf5")
            for turn in ("the first time", "again"):
                with loky.ProcessPoolExecutor(1, env={"DTKIT_CACHE": folder}) as process:
                    print(f"load {count} episodes {turn}: {process.submit(_one_load, path).result()}", flush=True)


def run() -> None:
    data, config = data_of("can", 1), dt.Config.preset("paper-large", context=3)
    with tempfile.TemporaryDirectory() as folder:
        taken = seconds(lambda: dt.train(data, config, folder, evaluations=10, evaluation_episodes=100, horizon=500))
        policy = dt.load_policy(folder)
    print(f"large DT-3 on can-mixed, 100,000 steps and ten evaluations of 100 episodes: {taken:.0f} s")
    print(policy.metrics.dropna()[["step", "success", "return", "seconds"]].to_string(index=False))


if __name__ == "__main__":
    parts = {"env": env, "training": training_steps, "d3rlpy": d3rlpy, "evaluation": evaluation}
    parts |= {"load": load}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="part", help=", ".join([*parts, "run"]))
    chosen = parser.parse_args().parts
    if unknown := set(chosen) - {*parts, "run"}:
        parser.error(f"unknown part {unknown.pop()}")
    print(describe_machine())
    for name in chosen:
        (parts | {"run": run})[name]()
