"""What a release stored opens in every later one. Never regenerate tests/stored: add a folder for a new version."""

from pathlib import Path

import pytest

import dtkit as dt
from dtkit.experiments.studies import read_tables

STORED = Path(__file__).with_name("stored")


def test_a_dataset_of_format_1():
    data = dt.load(STORED / "1" / "dataset.hdf5")
    assert (data.task, data.rule, data.fingerprint) == ("lift", dt.SuccessBonus(500), "23529eac96979e24")
    assert (data[0].success, data[0].quality, data[0].states.shape) == (True, "proficient", (34, 32))


def test_a_run_of_format_1():
    policy = dt.load_policy(STORED / "1" / "run")
    policy.reset()
    wanted = [-0.66565, -0.04348, -0.2345, -0.14513, -0.0584, 0.4002, -0.28377]
    assert policy.act(dt.load(STORED / "1" / "dataset.hdf5")[0].observations[0]) == pytest.approx(wanted, abs=1e-4)


def test_a_study_of_format_1():
    about, tables = read_tables(STORED / "1" / "study")
    assert (about["name"], tables["results"].method.tolist(), len(tables["episodes"])) == ("study", ["DT"], 2)
