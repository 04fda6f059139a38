"""Two-arm tasks, held to recordings of stock robosuite in robomimic's format."""

import json

import h5py
import numpy as np
import pytest
from helpers import small

import dtkit as dt
from dtkit.formats import downloads, robomimic
from dtkit.sim import suite
from dtkit.tasks.arms.env_args import IN_THE_WORLD, basic

STEPS = 12
PANDAS = {"robots": ["Panda", "Panda"]}
SETTINGS = {
    "TwoArmTransport": PANDAS | {"env_configuration": "single-arm-opposed", "controller_configs": basic(IN_THE_WORLD)},
    "TwoArmLift": {"robots": ["Panda", "Sawyer"], "env_configuration": "parallel"},
    "TwoArmPegInHole": {"robots": ["Baxter"]},
    "TwoArmHandover": PANDAS,
}


def record(path, name):
    """Returns robosuite's own observations after each action."""
    quiet = {"has_offscreen_renderer": False, "use_camera_obs": False, "hard_reset": False, "seed": 0}
    env = suite.robosuite().make(name, **SETTINGS[name], **quiet)
    env.reset()
    actions = np.tile(np.random.default_rng(0).uniform(-0.4, 0.4, env.action_dim), (STEPS, 1))
    states, seen = [], []
    for action in actions:
        states.append(env.sim.get_state().flatten())
        env.step(action)
        env.sim.forward()
        env._update_observables(force=True)  # or its relative poses are late
        seen.append(env._get_observations(force_update=True))
    with h5py.File(path, "w") as file:
        file["data/demo_0/states"], file["data/demo_0/actions"] = states, actions
        file["data/demo_0"].attrs["model_file"] = env.sim.model.get_xml()
        file["data"].attrs["env_args"] = json.dumps({"env_name": name, "env_kwargs": SETTINGS[name]})
    return seen


@pytest.mark.parametrize(
    "name", ["TwoArmTransport", *(pytest.param(n, marks=pytest.mark.slow) for n in [*SETTINGS][1:])]
)
def test_two_arms_are_read_and_driven_as_robosuite_has_them(name, tmp_path):
    theirs = record(tmp_path / "two.hdf5", name)
    data = dt.load(tmp_path / "two.hdf5")
    episode = data[0]
    assert sum(key.endswith("eef_pos") for key in data.keys) == 2
    assert (data.task == "transport") == (name == "TwoArmTransport")
    wanted = [np.hstack([seen[key.replace("object", "object-state")] for key in data.keys]) for seen in theirs]
    np.testing.assert_allclose(episode.observations[1:], wanted[:-1], atol=1e-5)

    with dt.make_env(data.task) as env:
        env.reset(options={"state": episode.states[0], "scene": episode.scene})
        driven = [env.step(action)[0] for action in episode.actions]
    np.testing.assert_allclose(driven[:-1], episode.observations[1:], atol=2e-3)
    assert dt.load(data.save(tmp_path / "saved.hdf5")).spec == data.spec


@pytest.mark.slow
def test_transport_trains_rolls_out_and_is_filmed(tmp_path):
    record(tmp_path / "two.hdf5", "TwoArmTransport")
    data = dt.load(tmp_path / "two.hdf5")
    policy = dt.load_policy(dt.train(data, small(steps=2, time_warp=True)).run)
    rollouts = dt.evaluate(policy, episodes=1, horizon=4).episodes
    assert policy.model.problem.action_kinds == (("rate",) * 6 + ("switch",)) * 2 and len(rollouts[0]) == 4
    assert dt.clip(rollouts, 0).save(tmp_path / "clip.gif").stat().st_size > 1000
    seeing = dt.load(tmp_path / "two.hdf5", keys=["robot1_eye_in_hand_image", "robot1_joint_pos"])
    assert seeing.pictures(0, 0)["robot1_eye_in_hand_image"].std() > 5


def test_transport_has_robomimics_addresses(monkeypatch):
    monkeypatch.setattr(downloads, "from_hub", lambda name, repository, file: file)
    assert robomimic.fetch("robomimic/transport-mh") == ["v1.5/transport/mh/low_dim_v15.hdf5"]
