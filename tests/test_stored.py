"""What a release stored opens in every later one. Never regenerate tests/stored: add a folder for a new version."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import reach

import dtkit as dt
from dtkit.study.tables import read_tables

STORED = Path(__file__).with_name("stored")
ACTIONS = json.loads((STORED / "actions.json").read_text())  # as their release took them


def test_a_dataset_of_format_1():
    data = dt.load(STORED / "1" / "dataset.hdf5")
    assert (data.task, data.rule, data.fingerprint) == ("lift", dt.SuccessBonus(500), "23529eac96979e24")
    assert (data[0].success, data[0].quality, data[0].states.shape) == (True, "proficient", (34, 32))


def test_a_dataset_of_format_2():
    data = dt.load(STORED / "3" / "dataset.hdf5")
    assert (data.fingerprint, data[0].terminated) == ("f309021edaed7b11", True)


def test_a_dataset_of_format_3():
    data = dt.load(STORED / "4" / "dataset.hdf5")
    assert (data.fingerprint, data.column_names["flat"]) == ("49683e6e9a026b2a", ["place", "flag", "is_open"])


def test_a_walkers_dataset_of_format_1():
    assert dt.load(STORED / "1" / "hopper.hdf5").fingerprint == "9107fefc41307eca"


def test_an_edit_to_a_dataset_of_format_1_is_noticed(tmp_path):
    with h5py.File(path := shutil.copy(STORED / "1" / "dataset.hdf5", tmp_path), "r+") as file:
        file["data/demo_0/rewards"][3] = 9
    with pytest.raises(dt.DtkitError, match="edited"):
        dt.load(path)


@pytest.mark.parametrize("run", sorted(STORED.glob("*/*/run.json")), ids=lambda path: "/".join(path.parts[-3:-1]))
def test_a_stored_policy_acts_as_it_did(run):
    policy, recorded = dt.load_policy(run.parent), ACTIONS["/".join(run.parts[-3:-1])]
    assert policy.default_target == pytest.approx(recorded["default_target"])
    for target, wanted in recorded["actions"].items():
        policy.reset(float(target))
        np.testing.assert_allclose([policy.act(seen, 0.25) for seen in recorded["observations"]], wanted, atol=1e-4)


def test_an_unfinished_run_of_format_2_goes_on_with_its_own_config_and_can_be_fine_tuned(tmp_path):
    run = shutil.copytree(STORED / "2" / "unfinished", tmp_path / "run")
    data, stopped = dt.load(STORED / "1" / "dataset.hdf5"), dt.load_policy(run)
    finished = dt.train(data, stopped.config, run)
    assert (stopped.step, finished.step, finished.log[:1]) == (1, 30, stopped.log)
    sizes = {"heads": 1, "modes": 2}
    assert dt.train(data, dt.Config(steps=2, **sizes), init=run).config.head == "gmm"


def test_fine_tuning_keeps_an_old_paper_runs_means_unsquashed(lift):
    first = dt.load_policy(STORED / "2" / "paper")
    config = replace(first.config, steps=1, squash=dt.Config.preset("paper-small").squash)
    assert config.squash and not dt.train(lift, config, init=first).config.squash


def test_a_study_of_format_1():
    about, tables = read_tables(STORED / "1" / "study")
    assert (about["name"], tables["results"].method.tolist(), len(tables["episodes"])) == ("study", ["DT"], 2)


@pytest.mark.parametrize("name", ["steps", "chunks"])
def test_a_correction_acts_as_it_did_at_each_strength(name):
    policy = dt.load_policy(STORED / "3" / "corrected" / name)
    for target, wanted in json.loads((STORED / "3" / "corrected" / "actions.json").read_text())[name]:
        policy.reset(target)
        np.testing.assert_allclose(policy.act([0.1, -0.2, 0.5, 0.4]), wanted, atol=1e-4)


@pytest.mark.parametrize("name", ["pusht", "can", "offsets", "method"])
def test_a_policy_keeps_the_meaning_that_was_guessed_for_it(name):
    recorded = json.loads((STORED / "3" / "guessed" / "actions.json").read_text())[name]
    policy = dt.load_policy(STORED / "3" / "guessed" / name, model=reach.Noisy if name == "method" else None)
    for target, wanted in recorded["actions"].items():
        policy.reset(float(target), seed=0)
        np.testing.assert_allclose([policy.act(seen, 0.25) for seen in recorded["observations"]], wanted, 1e-5, 1e-4)


def test_a_practised_camera_policy_sees_and_acts_as_it_did():
    folder = STORED / "3" / "cameras" / "practised"
    episodes, wanted = dt.load(folder / "episodes.hdf5"), json.loads((folder.parent / "actions.json").read_text())
    (episode,) = dt.evaluate(dt.load_policy(folder), wanted["target"], 1, horizon=2).episodes
    np.testing.assert_allclose(episode.actions, wanted["actions"], atol=0.01)
    assert (episodes.keys, episodes[0].quality) == (("pixels", "agent_pos"), "round 1")
