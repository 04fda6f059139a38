"""Reward rules, the Dataset, and the generated data."""

import numpy as np
import pytest
from helpers import assert_same, python, snapshot
from hypothesis import given
from hypothesis import strategies as st

import dtkit as dt
from dtkit.data import ladders

steps = st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=12)


def dataset(rows):
    rewards, success = zip(*rows, strict=True)
    return dt.Dataset.from_arrays([np.ones((len(rows), 2))], [np.ones((len(rows), 1))], [rewards], success=[success])


@given(steps, st.integers(0, 600))
def test_equation_1_pays_once_and_only_for_success(rows, bonus):
    first = next((number for number, (_, won) in enumerate(rows, 1) if won), None)
    episode = dt.relabel(dataset(rows), dt.SuccessBonus(bonus))[0]
    assert len(episode) == (first or len(rows))
    assert episode.total == pytest.approx(sum(r for r, _ in rows[:first]) + (max(bonus - first, 0) if first else 0))
    assert dt.relabel(dataset(rows), dt.Sparse()).returns == [bool(first)]


@given(steps)
def test_a_second_relabelling_replaces_the_first(rows):
    data = dataset(rows)
    assert_same(dt.relabel(dt.relabel(data, dt.SuccessBonus()), dt.Dense()), dt.relabel(data, dt.Dense()))
    assert_same(data, dataset(rows))


@pytest.mark.parametrize("rule", [dt.Dense, 500, lambda dense: dense, lambda *step: float("nan"), lambda *step: None])
def test_bad_rules_are_refused(toy, rule):
    with pytest.raises(dt.DtkitError):
        dt.relabel(toy, rule)


def own_rule(dense, success, step, observation, action):
    return dense - abs(action[0])


@pytest.mark.parametrize("rule", [None, dt.Dense(), dt.Sparse(), dt.SuccessBonus(123), own_rule])
def test_saving_loses_nothing(lift, toy, rule, tmp_path):
    for number, data in enumerate([lift[3:6], toy]):
        data = dt.relabel(data, rule) if rule else data
        path = data.save(tmp_path / f"{number}.hdf5")
        for loaded in (dt.load(path), dt.load(path)):  # the second is from the cache
            assert_same(loaded, data)
            assert loaded.fingerprint == data.fingerprint
            assert loaded.rule.name == "own_rule" if rule is own_rule else loaded.rule == rule


def test_saving_overwrites_nothing_unasked_and_names_no_local_folder(lift, tmp_path):
    path = lift[:1].save(tmp_path / "data.hdf5")
    before = snapshot(tmp_path)
    with pytest.raises(dt.DtkitError, match="overwrite=True"):
        lift[:2].save(path)
    dt.relabel(dt.load(path), dt.Sparse())
    assert snapshot(tmp_path) == before
    assert b"site-packages" not in path.read_bytes()
    assert len(dt.load(lift[:2].save(path, overwrite=True))) == 2


def test_filters_and_sums(lift, toy):
    machine, rest = lift.filter(quality="machine"), lift.filter(lambda each: each.quality != "machine")
    assert_same(rest + machine, lift)
    assert all(each.success for each in lift.filter(success=True))
    with pytest.raises(dt.DtkitError, match="machine"):
        lift.filter(quality="robot")
    with pytest.raises(dt.DtkitError, match="Mixed tasks"):
        lift + toy
    with pytest.raises(dt.DtkitError, match="Mixed rewards"):
        lift + dt.relabel(lift, dt.Sparse())
    with pytest.raises(dt.DtkitError, match="Mixed rewards"):
        dt.relabel(toy, lambda *step: 1) + dt.relabel(toy, lambda *step: 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rewards": [[0, 0]]}, "Episode 0.*unequal"),
        ({"actions": [[[0.0], [np.inf], [0.0]]]}, "Episode 0: actions.*step 1"),
        ({"observations": [[[0], [0, 1], [0]]]}, "differ in length"),
        ({"observations": [], "actions": [], "rewards": []}, "list of episodes"),
        ({"task": "lift"}, "shapes"),
    ],
)
def test_bad_arrays_are_refused(change, cause):
    good = {"observations": [np.zeros((3, 2))], "actions": [np.zeros((3, 1))], "rewards": [np.zeros(3)]}
    with pytest.raises(dt.DtkitError, match=cause):
        dt.Dataset.from_arrays(**good | change)


def test_generated_data_is_seeded_and_keeps_the_papers_proportions(lift, empty_cache):
    elsewhere = python("-c", "import dtkit as dt; print(dt.load('lift-mixed', scale=0.006).fingerprint)")
    assert elsewhere.stdout.strip() == lift.fingerprint
    counts = lift.table().quality.value_counts().to_dict()
    assert counts == {"machine": 9, "proficient": 1, "better": 1, "okay": 1, "worse": 1}
    assert {len(each) for each in lift.filter(quality="machine")} == {150}
    assert {each.origin for each in lift} == {"generated"}


@pytest.mark.parametrize("task", ["can", "square"])
def test_the_proficient_operator_does_the_task(task):
    assert dt.load(f"{task}-mixed", scale=0.001).filter(quality="proficient")[0].success


@pytest.mark.parametrize("task", ["hopper", "walker2d"])
def test_ladders_climb_and_the_best_rung_is_scarce(task):
    rungs = dt.load(f"{task}-mixed", scale=0.05).table().groupby("quality", sort=False)
    assert rungs["return"].mean().is_monotonic_increasing
    assert rungs.steps.sum()["best"] <= rungs.steps.sum().sum() / 5
    assert sum(path.stat().st_size for path in ladders.FOLDER.iterdir()) < 1e6
