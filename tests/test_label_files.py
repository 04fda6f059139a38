"""Labels: their file, what they do to the data, and what training makes of them."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import torch
from helpers import small, snapshot, write_lerobot
from hypothesis import given
from hypothesis import strategies as st

import dtkit as dt
from dtkit import show
from dtkit.data import labels
from dtkit.method.batches import Buffer
from dtkit.records.episodes import Mark
from dtkit.run.preparing import problem_of

HEADER = "episode,label,start,stop\n"
CLEAN = HEADER + "episode_0,success,2,\n1,failure,,\nepisode_1,bad,1,3\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_lerobot(tmp_path_factory.mktemp("arm") / "arm", "v3.0")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "labels.csv"


def test_labels_judge_episodes_and_leave_the_others_unlabelled(folder, path, tmp_path):
    path.write_text(CLEAN)
    before = snapshot(folder)
    data = dt.load(folder, labels=path)
    assert data.table().success.tolist() == [True, False, pd.NA] and list(map(len, data)) == [5, 7, 4]
    with pytest.raises(dt.DtkitError, match="1 of the 3 have no label"):
        dt.relabel(data, dt.SuccessBonus(100))
    paid = dt.relabel(data[:2], dt.SuccessBonus(100))
    assert list(map(len, paid)) == [3, 7] and paid.returns.tolist() == [98, 0]
    again = dt.load(data.save(tmp_path / "saved.hdf5"))
    assert [each.marks for each in again] == [each.marks for each in data] and again.fingerprint == data.fingerprint
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(";2;", ";2,0;").encode(),
        CLEAN.replace(",", " , ").title().replace("Episode_", "episode_").encode(),
        ("\n" + CLEAN.replace("1,failure,,", '"1.0",failure') + ",,,\n\nepisode_2,,,\n").encode(),
        "note,stop,start,label,episode\ndéjà,,2,success,0\n,,,failure,1\n,-4,1,bad,1\n".encode("cp1252"),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_reads_the_same(folder, path, content):
    path.write_text(CLEAN)
    expected = dt.load(folder, labels=path)
    path.write_bytes(content)
    assert [each.marks for each in dt.load(folder, labels=path)] == [each.marks for each in expected]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("episode_9,success,,", "row 2: The data has no episode 'episode_9'"),
        ("3,success,,", "from 0 to 2"),
        ("0,good,,", "Unknown label 'good'"),
        ("0,bad,1.5,3", "whole numbers"),
        ("0,bad,1.000,", "whole numbers"),
        ("0,bad,3,2", "none lies from 3 to 2"),
        ("0,success,5,", "has 5 steps"),
        ('0,success,,,"slipped\n1,failure,,', "cannot be read"),
        ("0,failure,2,4", "whole episode"),
        ("0,success,,\nepisode_0,failure,,", "row 3: An earlier row"),
    ],
)
def test_a_row_that_is_ambiguous_is_refused(folder, path, rows, cause):
    path.write_text(HEADER + rows)
    with pytest.raises(dt.DtkitError, match=cause):
        dt.load(folder, labels=path)


def test_labels_cannot_overrule_a_simulator(lift, path):
    won = int(lift.table().success.argmax())
    path.write_text(f"{HEADER}{won},success,,\n{won},bad,0,2")
    assert lift.with_labels(path)[won].marks == (Mark("bad", 0, 2),)
    path.write_text(f"{HEADER}{won},failure,,")
    with pytest.raises(dt.DtkitError, match="its simulator does not"):
        lift.with_labels(path)


def test_the_labeller_keeps_a_users_notes_and_edits(folder, path):
    path.write_bytes("Episode;Label;Start;Stop;Note\r\n0;failure;;;déjà\r\n".encode("cp1252"))
    labeller = show.labeller(dt.load(folder), path)
    with path.open("ab") as file:
        file.write(b"episode_2;bad;0;2;\r\n")
    marks = labeller.answer(0, add=[["success", 3, 4]])["marks"]
    assert marks == {0: [Mark("success", 3, 4)], 2: [Mark("bad", 0, 2)]}
    assert "déjà".encode("cp1252") in path.read_bytes() and b"episode_0;success;3;;" in path.read_bytes()
    assert labeller.answer(2, remove=[["bad", 0, 2]])["marks"] == {0: [Mark("success", 3, 4)]}
    path.write_text(broken := HEADER + "0,sucess,,")
    assert "Not saved" in labeller.answer(1, add=[["failure", 0, 7]])["fault"] and path.read_text() == broken


def test_labels_of_two_datasets_outlast_new_episodes(folder, path, tmp_path):
    other = write_lerobot(tmp_path / "other", "v2.1")
    show.labeller(dt.load([other, folder]), path).answer(4, add=[["failure", 0, 7]])
    write_lerobot(other, "v2.1", (5, 7, 4, 6))
    (judged,) = dt.load([other, folder], labels=path).filter(success=False)
    assert (judged.source, judged.name) == ("arm", "episode_1")


def test_a_name_never_becomes_a_formula(toy):
    assert labels.Finder(toy[:1].labelled(name="=1+1")).cell(0) == "0"


def test_lerobots_takeovers_are_read_as_labels(tmp_path):
    folder = write_lerobot(tmp_path / "arm", "v3.0")
    (file,) = folder.glob("data/*/*.parquet")
    table = pyarrow.parquet.read_table(file)
    pyarrow.parquet.write_table(table.append_column("intervention", [np.isin(range(16), [3, 4, 5, 9])]), file)
    info = json.loads((folder / "meta/info.json").read_text())
    info["features"]["intervention"] = {"dtype": "bool", "shape": [1]}
    (folder / "meta/info.json").write_text(json.dumps(info))
    stretches = [[mark[1:] for mark in each.marks if mark.label == "takeover"] for each in dt.load(folder)]
    assert stretches == [[(3, 5)], [(0, 1), (4, 5)], []]


@given(st.lists(st.booleans(), min_size=2, max_size=12).filter(lambda bad: not all(bad)), st.integers(1, 5))
def test_no_bad_step_is_ever_a_target(bad, chunk):
    data = dt.Dataset.from_arrays([np.zeros((len(bad), 1))], [np.float32(bad)[:, None]])
    data = data.labelled(marks=tuple(Mark("bad", step, step + 1) for step in np.flatnonzero(bad).tolist()))
    buffer = Buffer(data, np.ones(1), problem_of(data), torch.device("cpu"))
    batch = buffer.batch(buffer.sample(50), 1, chunk)
    assert not batch.actions.any() and batch.mask[..., 0].all()


def test_a_policy_does_not_learn_a_bad_stretch(path):
    rng = np.random.default_rng(0)
    seen = [rng.uniform(-1, 1, (20, 1)) for _ in range(30)]
    actions = [np.where(np.arange(20)[:, None] < 12, -5.0, each) for each in seen]
    path.write_text(HEADER + "".join(f"{place},bad,,12\n" for place in range(30)))
    data = dt.Dataset.from_arrays(seen, actions)
    policy = dt.train(data.with_labels(path), small(steps=200, head="mse", chunk=1))
    policy.reset()
    assert data.with_labels(path).fingerprint != data.fingerprint and policy.act([0.5]) == pytest.approx(0.5, abs=0.15)
