"""Reward rules, the Dataset, and the generated data."""

import pickle

import h5py
import numpy as np
import pytest
from helpers import assert_same, python, snapshot
from hypothesis import given
from hypothesis import strategies as st

import dtkit as dt
from dtkit.demos.checkpoints import FOLDER
from dtkit.tasks.spec import Spec
from dtkit.tasks.task import Recorded

steps = st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=12)


def dataset(rows, ends_at_success=True):
    rewards, success = zip(*rows, strict=True)
    data = dt.Dataset.from_arrays([np.ones((len(rows), 2))], [np.ones((len(rows), 1))], [rewards], success=[success])
    return dt.Dataset(data, Spec(Recorded("custom", options={"ends_at_success": ends_at_success})))


@given(steps, st.integers(0, 600), st.booleans())
def test_equation_1_pays_once_and_only_for_success(rows, bonus, ends_at_success):
    first = next((number for number, (_, won) in enumerate(rows, 1) if won), None)
    kept = rows[:first] if ends_at_success else rows
    episode = dt.relabel(dataset(rows, ends_at_success), dt.SuccessBonus(bonus))[0]
    assert (len(episode), episode.terminated) == (len(kept), ends_at_success and bool(first))
    assert episode.total == pytest.approx(sum(r for r, _ in kept) + (max(bonus - first, 0) if first else 0))
    assert dt.relabel(dataset(rows, ends_at_success), dt.Sparse()).returns == [sum(won for _, won in kept)]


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
        ({"success": [-1]}, "success holds -1"),
        ({"success": [[0, 0.5, 1]]}, "success holds 0.5"),
        ({"success": True}, "takes a list"),
        ({"terminated": [2]}, "terminated holds 2"),
        ({"observations": [{"a/b": np.zeros(3)}]}, "no slash"),
        ({"observations": [{"a": np.zeros(3), "b": np.zeros(2)}]}, "unequal"),
        ({"observations": [{"hand": np.zeros((3, 19))}], "task": "lift"}, "lacks robot0_eef_pos"),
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
def test_walker_checkpoints_improve_and_the_best_is_scarce(task):
    groups = dt.load(f"{task}-mixed", scale=0.05).table().groupby("quality", sort=False)
    assert groups["return"].mean().is_monotonic_increasing
    assert groups.steps.sum()["best"] <= groups.steps.sum().sum() / 5
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 2e6


def test_states_that_stay_on_disk_are_the_same(lift, tmp_path, empty_cache, monkeypatch):
    monkeypatch.setattr("dtkit.data.spool.IN_MEMORY", 1000)
    path = lift.save(tmp_path / "large.hdf5")
    for _ in ("read", "cached"):
        loaded = dt.load(path)
        assert_same(loaded, lift)
        assert not loaded[0].states.flags.owndata and not loaded[0].states.flags.writeable
    (states,) = empty_cache.rglob("*.states")
    del loaded
    states.write_bytes(b"cut short")
    assert_same(dt.load(path), lift)


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), max_size=8))
def test_a_sum_leaves_its_parts_as_they_were(toy, pairs):
    sums, wanted = [toy[:1], toy[1:3]], [list(toy)[:1], list(toy)[1:3]]
    for first, second in pairs:
        first, second = first % len(sums), second % len(sums)
        sums.append(sums[first] + sums[second])
        wanted.append(wanted[first] + wanted[second])
    assert [list(each) for each in sums] == wanted
    assert [each[-1] for each in sums] == [each[-1] for each in wanted]
    assert len(pickle.dumps(sums[0])) == len(pickle.dumps(toy[:1]))


def test_adding_in_a_loop_copies_nothing(toy):
    first = total = toy[:1]
    for index in range(1, len(toy)):
        total = total + toy[index : index + 1]
    assert total._list is first._list and total.fingerprint == toy.fingerprint


def test_named_observations_are_matched_by_name_and_saved(tmp_path):
    seen = [{"place": np.ones((3, 2)), "grip": np.arange(3)}, {"grip": np.arange(3), "place": np.ones((3, 2))}]
    data = dt.Dataset.from_arrays(seen, np.zeros((2, 3, 1)), np.zeros((2, 3)), terminated=[True, False])
    loaded = dt.load(data.save(tmp_path / "named.hdf5"))
    assert_same(loaded, data)
    assert loaded.keys == ("place", "grip")
    assert loaded[0].observations.tolist() == loaded[1].observations.tolist() == [[1, 1, 0], [1, 1, 1], [1, 1, 2]]
    assert [(each.terminated, each.truncated) for each in loaded] == [(True, False), (False, True)]
    with pytest.raises(dt.DtkitError, match="Mixed observations"):
        data + dt.Dataset.from_arrays(seen[1:], np.zeros((1, 3, 1)), np.zeros((1, 3)))


def test_whole_numbers_are_choices_flat_or_in_a_column_unless_the_task_takes_amounts():
    choices, rest = np.array([[0, 2, 1]]), {"observations": np.ones((1, 3, 2)), "rewards": np.zeros((1, 3))}
    flat, column = (dt.Dataset.from_arrays(actions=each, **rest) for each in (choices, choices[..., None]))
    assert_same(flat, column)
    assert flat[0].actions.dtype == np.int64
    assert dt.Dataset.from_arrays(actions=-choices[..., None], **rest, task="Staying-v0")[0].actions.shape == (3, 1)


@pytest.mark.parametrize("rule", [None, dt.SuccessBonus(), own_rule])
def test_rewards_edited_in_a_saved_file_are_used_or_refused(lift, toy, rule, tmp_path):
    def edited(data):
        path = (dt.relabel(data, rule) if rule else data).save(tmp_path / "data.hdf5", overwrite=True)
        with h5py.File(path, "r+") as file:
            file["data/demo_1/rewards"][:] = 7
        return path

    assert dt.relabel(dt.load(edited(toy)), dt.Dense())[1].total == 7 * len(toy[1])
    with pytest.raises(dt.DtkitError, match=r"demo_1.*edited"):
        dt.load(edited(lift[:2]))


def test_other_kinds_of_file_are_named_for_what_they_are(toy, tmp_path):
    np.savez(tmp_path / "data.npz", observations=np.zeros(3))
    with pytest.raises(dt.DtkitError, match=r"no format that dtkit reads.*from_arrays"):
        dt.load(tmp_path / "data.npz")
    with h5py.File(toy.save(tmp_path / "open.hdf5"), "r+"):
        elsewhere = python("-c", "import dtkit; dtkit.load('open.hdf5')", cwd=tmp_path)
    assert "locked by a program" in elsewhere.stderr
