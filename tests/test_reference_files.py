"""Real files, and the answers that robosuite and their authors give."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from helpers import assert_same, write_demos

import dtkit as dt
from dtkit.data import env_args
from dtkit.data.d4rl import normalised_score


@pytest.mark.parametrize(
    ("file", "task", "whole", "lengths", "returns", "within"),
    [
        ("lift_ph_low_dim", "lift", [59, 58], [55, 54], [456.5, 458.6], 1),
        ("lift_mh_image", "lift", [48], [43], [467.3], 1),
        ("can_mg_low_dim", "can", [150, 150], [150, 150], [0.02, 0.14], 0.02),
        ("lift_raw_demo", "lift", [482, 510, 392], [471, 499, 381], None, None),
    ],
)
def test_robomimic_answers(reference, file, task, whole, lengths, returns, within):
    data = dt.load(reference / "robomimic" / f"{file}.hdf5")
    assert_same(data, dt.load(reference / "robomimic" / f"{file}.hdf5", task=task))
    cut = dt.relabel(data, dt.SuccessBonus(500))
    assert (data.task, [*map(len, data)], [*map(len, cut)]) == (task, whole, lengths)
    assert [each.success for each in cut] == [task == "lift"] * len(cut)
    assert max(np.abs(each.actions).max() for each in data) <= 1
    assert returns is None or cut.returns == pytest.approx(returns, abs=within)


def test_human_actions_succeed_on_the_compiled_path(reference):
    data = dt.load([reference / "robomimic" / name for name in ("lift_ph_low_dim.hdf5", "lift_mh_image.hdf5")])
    assert [each.source for each in data] == ["lift_ph_low_dim.hdf5"] * 2 + ["lift_mh_image.hdf5"]
    env = dt.make_env("lift")
    for episode in data:
        env.reset(options={"state": episode.states[0], "scene": episode.scene})
        assert any(env.step(action)[-1]["success"] for action in episode.actions)


@pytest.mark.parametrize(("file", "task"), [("lift_ph_low_dim", "lift"), ("can_mg_low_dim", "can")])
def test_old_observations_without_states_are_put_in_todays_layout(reference, file, task, tmp_path):
    path = reference / "robomimic" / f"{file}.hdf5"
    with h5py.File(path) as source:
        demo = source["data"][dt.load(path)[0].name]
        arrays = {f"obs/{key}": value[()] for key, value in demo["obs"].items()}
        arrays |= {key: demo[key][()] for key in ("actions", "rewards")}
    data = dt.load(write_demos(tmp_path / "bare.hdf5", [arrays]), task=task)
    assert replace(data.spec, sparse=False) == dt.load(path).spec
    np.testing.assert_allclose(np.abs(data[0].observations), np.abs(dt.load(path)[0].observations), atol=1e-4)
    np.testing.assert_allclose(data[0].observations[:, 16:19], dt.load(path)[0].observations[:, 16:19], atol=1e-4)


def test_the_flat_controller_is_the_default_one(reference):
    stated = json.loads((reference / "robomimic" / "can_env_args_1.4.1.json").read_text())
    task = env_args.task_from_settings(stated["env_name"], stated["env_kwargs"])
    assert (task.name, task.engine) == ("can", "compiled")


@pytest.mark.parametrize(
    ("file", "env", "lengths", "returns"),
    [
        ("hopper_medium-v2", "Hopper-v4", [470, 441], [1465.18, 1412.73]),
        ("walker2d_medium-v2", "Walker2d-v4", [1000, 1000], [3499.50, 3663.08]),
        ("hopper_medium_replay-v1", "Hopper-v4", [40, 9], [42.04, 6.20]),
        ("walker2d_medium", "Walker2d-v4", [644, 103], [2323.46, 158.52]),
    ],
)
def test_d4rl_answers(reference, file, env, lengths, returns):
    data = dt.load(reference / "d4rl" / f"{file}.hdf5")
    assert (data.spec.env, [*map(len, data)]) == (env, lengths)
    assert data.returns == pytest.approx(returns, abs=0.01)
    poster = {"hopper": (1672.53, 52.0), "walker2d": (3211.27, 69.9)}[data.task]
    assert normalised_score(poster[0], data) == pytest.approx(poster[1], abs=0.05)
