"""Real files, and the answers that robosuite and their authors give."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from helpers import arrays_of, assert_same, python, small, write_demos
from scipy.stats import spearmanr

import dtkit as dt
from dtkit.formats.d4rl import normalised_score
from dtkit.records.mirror import reflected
from dtkit.tasks.finding import arm_task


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
    task = arm_task(stated["env_name"], stated["env_kwargs"])
    assert (task.name, task.engines[0].name) == ("can", "compiled")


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
    assert (data.spec.task.env, [*map(len, data)]) == (env, lengths)
    assert data.returns == pytest.approx(returns, abs=0.01)
    poster = {"hopper": (1672.53, 52.0), "walker2d": (3211.27, 69.9)}[data.task]
    assert normalised_score(poster[0], data) == pytest.approx(poster[1], abs=0.05)


def test_human_square_answers(reference):
    data = dt.relabel(dt.load(reference / "robomimic" / "square_ph_low_dim.hdf5"), dt.SuccessBonus(500))
    assert (len(data), sum(map(len, data)), [*map(len, data[:3])]) == (200, 29_348, [123, 119, 120])
    assert [*data.returns[:3], data.returns.mean()] == pytest.approx([414.23, 415.80, 415.56, 397.32], abs=0.01)
    assert dt.Dataset.from_arrays(*arrays_of(dt.relabel(data, dt.Dense())), task="square").spec == data.spec


def test_human_pusht_answers(reference):
    data = dt.load(reference / "pusht" / "pusht_cchi_v7_replay.zarr", task="pusht")
    lengths = [*map(len, data)]
    assert (len(data), sum(lengths), lengths[:5]) == (206, 25_650, [161, 118, 141, 159, 159])
    best = np.array([0.95 * each.dense[:-1].max() for each in data])
    assert (best.min(), best.max()) == pytest.approx((0.77, 0.90), abs=0.01)
    assert not any(each.success for each in data)
    assert spearmanr(lengths, data.returns).statistic > 0.5
    assert spearmanr(lengths, dt.relabel(data, data.spec.default_rule).returns).statistic < -0.5


def test_absolute_actions_are_found_where_the_file_says_delta(reference):
    data = dt.load(reference / "faults" / "square_absolute_actions.hdf5")
    assert max(np.abs(np.diff(each.actions[:, 3:6], axis=0)).max() for each in data) < 1
    policy = dt.train(data, dt.Config(steps=20, width=16))
    assert policy.model.inputs.tracked[:3] == (0, 1, 2)
    assert len(dt.evaluate(policy, episodes=1, horizon=3).episodes[0]) == 3
    env = dt.make_env(data.spec)
    assert env.action_space.contains(data[0].actions[30])
    env.reset(options={"state": data[0].states[30]})
    np.testing.assert_allclose(env.step(data[0].actions[30])[0][:3], data[0].observations[31, :3], atol=1e-3)


def test_the_horizon_covers_slow_demonstrations(reference):
    assert dt.train(dt.load(reference / "robomimic" / "lift_raw_demo.hdf5"), small(steps=1)).horizon == 499


def test_pusht_is_rebuilt_alike_in_every_process(reference):
    store = reference / "pusht" / "pusht_cchi_v7_replay.zarr"
    elsewhere = python("-c", f"import dtkit; print(dtkit.load({str(store)!r}, task='pusht').fingerprint)")
    assert elsewhere.stdout.strip() == dt.load(store, task="pusht").fingerprint


def test_a_reflected_pusht_episode_could_have_been_recorded(reference):
    data = dt.load(reference / "pusht" / "pusht_cchi_v7_replay.zarr", task="pusht")
    env = dt.make_env("pusht")
    for episode in data[:5]:
        image = reflected(episode, data.spec.columns, data.spec.slices)
        assert 0 <= image.observations[:, 4].min() <= image.observations[:, 4].max() < 2 * np.pi + 0.01
        env.reset(options={"state": image.observations[0]})
        for action in image.actions[:40]:
            seen, reward, *_ = env.step(action)
        assert np.abs(seen[:4] - image.observations[40, :4]).max() < 5
        assert reward == pytest.approx(episode.dense[39], abs=0.05)


@pytest.mark.parametrize(
    ("name", "lengths", "size", "total"),
    [("so101_v3", [373, 374, 372, 373], 6, 124.93), ("g1_v21", [479, 393, 343], 26, 3970.60)],
)
def test_lerobot_datasets_give_their_figures(reference, name, lengths, size, total):
    data = dt.load(reference / "lerobot" / name)
    assert [len(each) for each in data] == lengths
    assert data[0].observations.shape[1] == data[0].actions.shape[1] == size
    assert data[0].actions.sum(dtype=float) == pytest.approx(total, abs=0.01)


def test_an_image_file_trains_from_its_own_frames(reference):
    path, keys = reference / "robomimic" / "lift_mh_image.hdf5", ["agentview_image", "robot0_eef_pos"]
    data = dt.load(path, task="custom", keys=keys)
    with h5py.File(path) as file:
        (demo,) = file["data"].values()
        np.testing.assert_array_equal(data.pictures(0, 7)["agentview_image"], demo["obs/agentview_image"][7])
        joints = dt.load(path, keys=["robot0_joint_pos", "robot0_joint_vel", "robot0_gripper_qvel"])
        stored = np.hstack([demo[f"obs/{key}"] for key in joints.keys])
        np.testing.assert_allclose(joints[0].observations, stored, atol=1e-5)
    log = dt.train(data, dt.Config(steps=50, width=16, batch=8)).metrics
    assert log.loss[-10:].mean() < 0.7 * log.loss[:3].mean()
