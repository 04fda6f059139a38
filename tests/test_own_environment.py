"""A user's environment and method, as citizens like any other."""

import json
import os
from functools import partial

import gymnasium
import numpy as np
import pytest
import reach
import torch
from helpers import small

import dtkit as dt
from dtkit.data.filming import frames
from dtkit.study.plans import read_study


@pytest.fixture(scope="module")
def data():
    return dt.collect(reach.make, reach.operator, 30)


@pytest.fixture(scope="module")
def policy(data):
    return dt.train(data, small(steps=200, chunk=2, batch=64))


def test_it_keeps_its_names_and_learns_and_any_number_of_workers_agree(data, policy):
    assert data.keys == ("goal", "hand") and all(each.success for each in data)
    one, two = (dt.evaluate(policy, episodes=16, workers=workers) for workers in (1, 2))
    assert one.success_rate > 0.7 and list(one.returns) == list(two.returns)


def test_files_name_the_function_and_it_is_passed_again(data, policy, tmp_path):
    bare = dt.load_policy(policy.run)
    bare.reset()
    assert bare.act({"hand": [0, 0], "goal": [1, 0]})[0] > 0.3
    with pytest.raises(dt.DtkitError, match="task=make"):
        dt.evaluate(bare, episodes=1)
    with pytest.raises(dt.DtkitError, match="function make"):
        dt.load_policy(policy.run, task=reach.make_seen)
    again = dt.load_policy(policy.run, task=reach.make)
    assert list(dt.evaluate(again, episodes=3).returns) == list(dt.evaluate(policy, episodes=3).returns)
    assert dt.load(data.save(tmp_path / "reach.hdf5"), task=reach.make).fingerprint == data.fingerprint


def test_video_comes_from_its_own_render(data, policy):
    hand = frames(data[0], data.spec, np.array([0, len(data[0])]), 64)[..., 0] > 128
    assert np.abs(np.argwhere(hand[1]).mean(0)[::-1] / 28 - 8 / 7 - data[0].final_observation[2:]).max() < 0.1
    assert '"video": "AAAA' in dt.slider(policy, data, stops=2)._repr_html_()


def test_one_that_a_user_registers_runs_in_processes():
    class Whose(reach.Reach):
        def step(self, action):
            return self.observe(), float(os.getpid()), True, False, {}

    gymnasium.register("Whose-v0", Whose)
    trained = dt.train(dt.collect("Whose-v0", reach.operator, 2), small(steps=1))
    assert len(set(dt.evaluate(trained, episodes=16, workers=2).returns) - {os.getpid()}) == 2


def test_an_environment_with_no_named_limit_ends_its_own_episodes():
    class Patient(reach.Reach):
        def reset(self, **given):
            self.steps = 0
            return super().reset(**given)

        def step(self, action):
            self.steps += 1
            observation, reward, success, _, info = super().step(action)
            return observation, reward, success, self.steps == 45, info

    untrained = dt.train(dt.collect(Patient, reach.operator, 3), small(steps=1))
    assert max(map(len, dt.evaluate(untrained, episodes=4).episodes)) == 45


def test_keys_choose_from_files_and_rollouts_alike(lift, tmp_path):
    keys = ["robot0_joint_vel", "object", "robot0_joint_pos"]
    data = dt.load("lift-mixed", scale=0.006, keys=keys)
    np.testing.assert_array_equal(data[0].observations[:, 7:17], lift[0].observations[:, 9:])
    env = dt.make_env("lift", keys=keys)
    seen, _ = env.reset(options={"state": data[0].states[9], "scene": data[0].scene})
    np.testing.assert_allclose(seen, data[0].observations[9], atol=1e-6)
    assert env.render().shape == (480, 480, 3)
    policy = dt.load_policy(dt.train(dt.load(data.save(tmp_path / "joints.hdf5")), small()).run)
    assert policy.keys == tuple(keys) and dt.evaluate(policy, episodes=1, horizon=2).episodes[0].observations.shape == (
        2,
        24,
    )
    with pytest.raises(dt.DtkitError, match=r"Choose from: robot0_eef_pos.*robot0_joint_vel.*agentview_image"):
        dt.load("lift-mixed", scale=0.006, keys=["joints"])


@pytest.mark.parametrize("name", ["Door", "Wipe"])
def test_a_task_whose_scene_is_not_in_its_states_restores_from_its_file(name, tmp_path):
    import h5py

    down = np.zeros(dt.make_env(name).action_space.shape)
    down[2] = -0.3
    data = dt.collect(name, lambda seen: down, 2, horizon=3)
    assert data[0].scene != data[1].scene
    with h5py.File(data.save(tmp_path / "demo.hdf5"), "r+") as file:
        del file["data"].attrs["dtkit"]  # now it is robomimic's, and is rebuilt from states and `model_file`
    for rebuilt, episode in zip(dt.load(tmp_path / "demo.hdf5"), data, strict=True):
        np.testing.assert_allclose(rebuilt.observations, episode.observations, atol=1e-5)


def test_a_method_with_its_own_loss_is_seeded_and_resumes(data, tmp_path):
    def stop(policy):
        if policy.step == 10:
            raise KeyboardInterrupt

    train = partial(dt.train, data, small(), model=reach.Noisy)
    whole = train(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", on_log=stop)
    np.random.seed(5)
    resumed = dt.load_policy(train(tmp_path / "broken").run, model=reach.Noisy, task=reach.make)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    low, high = (dt.evaluate(resumed, target, 1).episodes[0].actions for target in (-30, 0))
    np.testing.assert_array_equal(low, high)  # it asks for its own return


def test_a_study_names_code_but_a_run_cannot(data, policy, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef make(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    stored = json.loads((policy.run / "run.json").read_text())
    stored["task"] |= {"name": "planted:make", "env": "planted:make"}
    (tmp_path / "run.json").write_text(json.dumps(stored))
    (tmp_path / "checkpoint.safetensors").symlink_to(policy.run / "checkpoint.safetensors")
    with pytest.raises(dt.DtkitError, match="by name only"):
        dt.evaluate(dt.load_policy(tmp_path), episodes=1)
    assert not (tmp_path / "ran").exists()
    (tmp_path / "study.yaml").write_text("datasets: lift-mixed\nmethods: {Mine: {model: 'reach:Absent'}}")
    with pytest.raises(dt.DtkitError, match="reach:Absent could not be imported"):
        read_study(tmp_path / "study.yaml")
