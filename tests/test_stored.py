"""What a release stored opens in every later one. Never regenerate tests/stored: add a folder for a new version."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest
from helpers import small

import dtkit as dt
from dtkit.experiments.plans import read_study
from dtkit.experiments.runs import read_record
from dtkit.experiments.studies import read_tables

STORED = Path(__file__).with_name("stored")


def test_a_dataset_of_format_1():
    data = dt.load(STORED / "1" / "dataset.hdf5")
    assert (data.task, data.rule, data.fingerprint) == ("lift", dt.SuccessBonus(500), "23529eac96979e24")
    assert (data[0].success, data[0].quality, data[0].states.shape) == (True, "proficient", (34, 32))


@pytest.mark.parametrize(
    ("version", "uneven", "wanted"),
    [
        ("1", False, [-0.66565, -0.04348, -0.2345, -0.14513, -0.0584, 0.4002, -0.28377]),
        ("2", True, [-0.68189, -0.01401, -0.23487, -0.16636, -0.09284, 0.38894, -0.30209]),
    ],
)
def test_a_run(version, uneven, wanted):
    policy = dt.load_policy(STORED / version / "run")
    policy.reset()
    assert policy.config.ranked is policy.config.steady is uneven
    assert policy.act(dt.load(STORED / "1" / "dataset.hdf5")[0].observations[0]) == pytest.approx(wanted, abs=1e-4)


def test_a_run_of_format_1_goes_on_with_the_changelogs_settings(toy, lift, tmp_path):
    arrays = ([getattr(each, name) for each in toy] for name in ("observations", "actions", "rewards"))
    data = dt.Dataset.from_arrays(*arrays, success=toy.returns > 0)
    config = small(ranked=False, steady=False, weight_decay=0.5, pace_noise=0.1)
    assert config.for_data(lift) == small().for_data(lift)  # Lift's runs need none of them
    log = dt.train(data, config, tmp_path).log
    record = json.loads((tmp_path / "run.json").read_text()) | {"format": 1}
    del record["config"]["ranked"], record["config"]["steady"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert dt.train(data, config, tmp_path).log == log
    with pytest.raises(dt.DtkitError, match="ranked was False, now True"):
        dt.train(data, small(), tmp_path)


def test_the_papers_cells_and_baselines_of_format_1_are_still_their_studys(lift, tmp_path):
    for cell in read_study("paper-quick").cells:
        if cell.method != "Default":
            config = asdict(cell.config if cell.robomimic else cell.config.for_data(lift))
            old = {name: value for name, value in config.items() if name not in ("ranked", "steady")}
            (tmp_path / "run.json").write_text(json.dumps({"format": 1, "config": old}))
            assert read_record(tmp_path)["config"] == config, cell.method


def test_a_study_of_format_1():
    about, tables = read_tables(STORED / "1" / "study")
    assert (about["name"], tables["results"].method.tolist(), len(tables["episodes"])) == ("study", ["DT"], 2)
