"""robomimic and Ray, the optional extras."""

import os
import signal
import threading

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import wait_for

import dtkit as dt
from dtkit.show.cli import main
from dtkit.study.plans import read_study
from dtkit.study.studies import run_study
from dtkit.tasks.arms.stock import OBSERVATION_KEYS

pytestmark = pytest.mark.slow

TINY = "datasets: [lift-mixed]\nscale: 0.006\nepisodes: 3\nhorizon: 10\n"


def test_robomimic_reads_what_dtkit_saves(lift, tmp_path):
    from robomimic.utils import dataset, obs_utils

    data = dt.relabel(lift, dt.SuccessBonus())
    obs_utils.initialize_obs_utils_with_obs_specs({"obs": {"low_dim": list(OBSERVATION_KEYS), "rgb": []}})
    path = str(data.save(tmp_path / "data.hdf5"))
    theirs = dataset.SequenceDataset(
        path, OBSERVATION_KEYS, ("actions", "rewards", "dones"), filter_by_attribute="okay"
    )
    (episode,), steps = data.filter(quality="okay"), [theirs[index] for index in range(len(theirs))]
    seen = [np.hstack([step["obs"][key][0] for key in OBSERVATION_KEYS]) for step in steps]
    np.testing.assert_array_equal(seen, episode.observations)
    np.testing.assert_array_equal([step["actions"][0] for step in steps], episode.actions)
    np.testing.assert_allclose([step["rewards"][0] for step in steps], episode.rewards, rtol=1e-6)
    assert episode.rewards[-1] > 300


def test_robomimics_bc_rnn_trains_and_is_scored(tmp_path):
    (tmp_path / "rnn.yaml").write_text(TINY + "methods: {RNN: {preset: bc-rnn, steps: 5, width: 16, batch: 4}}")
    (row,) = run_study(read_study(tmp_path / "rnn.yaml"), tmp_path / "out").to_dict("records")
    assert pd.isna(row["error"]) and row["episodes"] == 3 and row["return"] > 0


def test_a_study_on_two_ray_nodes_survives_a_killed_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this keeps Ray on loopback
    from ray.cluster_utils import Cluster

    (path := tmp_path / "grid.yaml").write_text(TINY + "seeds: [0, 1, 2]\nconfig: {steps: 1500, width: 16, batch: 8}")
    killed = []

    def kill_a_training_worker():
        lock = str(wait_for(lambda: next((tmp_path / "ray").glob("*/metrics.csv"), None)).with_name(".lock"))
        for process in psutil.Process().children(recursive=True):
            if process.name().startswith("ray::") and lock in [file.path for file in process.open_files()]:
                os.kill(process.pid, signal.SIGKILL)
                killed.append(process.pid)

    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 10**8, "node_ip_address": "127.0.0.1"}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        threading.Thread(target=kill_a_training_worker, daemon=True).start()
        assert main(["study", str(path), "--ray", cluster.address, "--out", str(tmp_path / "ray")]) == 0
    finally:
        cluster.shutdown()
    assert len(killed) == 1
    assert main(["study", str(path), "--out", str(tmp_path / "local")]) == 0
    for table in ("results.csv", "episodes.csv"):
        assert (tmp_path / "ray" / table).read_text() == (tmp_path / "local" / table).read_text()
