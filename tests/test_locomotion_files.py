import json

import numpy as np
import pytest
from helpers import arrays_of, make_minari, small, write_d4rl

import dtkit as dt
from dtkit.formats.d4rl import normalised_score


def test_d4rl_episodes_end_at_either_flag_and_drop_the_fragment(tmp_path):
    data = dt.load(write_d4rl(tmp_path / "data.hdf5"))
    assert (data.spec.task.env, data.returns.tolist()) == ("Hopper-v4", [6, 39])
    assert [each.terminated for each in data] == [True, False]


def test_sizes_shared_with_halfcheetah_need_a_task(tmp_path):
    path = write_d4rl(tmp_path / "data.hdf5", (17, 6))
    with pytest.raises(dt.DtkitError, match="task="):
        dt.load(path)
    assert dt.load(path, task="walker2d").task == "walker2d"


@pytest.mark.parametrize(
    ("rewards", "cause"), [(np.zeros(5), "unequal"), (np.r_[np.zeros(5), [np.nan] * 7], "episode 1: rewards")]
)
def test_bad_d4rl_files_are_refused(tmp_path, rewards, cause):
    with pytest.raises(dt.DtkitError, match=cause):
        dt.load(write_d4rl(tmp_path / "hopper.hdf5", rewards=rewards))


def test_only_d4rl_data_under_its_own_reward_is_normalised(tmp_path):
    data = dt.load(write_d4rl(tmp_path / "hopper.hdf5"))
    assert normalised_score(3234.3, data) == pytest.approx(100)
    assert normalised_score(1000, dt.relabel(data, dt.Sparse())) is None
    assert normalised_score(1000, dt.load("hopper-mixed", scale=0.006)) is None


def test_minari_data_is_evaluated_in_its_own_version():
    stored = make_minari("mine/walker2d/simple-v0")
    for source in ("minari/mine/walker2d/simple-v0", stored.storage.data_path, stored.storage.data_path.parent):
        data = dt.load(source, task="walker2d")
        assert data.returns == pytest.approx([each.rewards.sum() for each in stored])
        np.testing.assert_allclose(data[1].observations, stored[1].observations[:-1], rtol=1e-6)
    assert dt.evaluate(dt.train(data, small()), episodes=1, horizon=3).episodes.spec.task.env == "Walker2d-v5"
    assert normalised_score(1000, data) is None


def test_a_minari_file_cannot_name_code_to_run(tmp_path, monkeypatch):
    folder = make_minari("mine/cartpole/simple-v0", "CartPole-v1").storage.data_path
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    metadata = json.loads((folder / "metadata.json").read_text())
    metadata["env_spec"] = json.dumps(json.loads(metadata["env_spec"]) | {"entry_point": "planted:Env"})
    (folder / "metadata.json").write_text(json.dumps(metadata))
    assert dt.load(folder).task == "CartPole-v1"
    del metadata["observation_space"]
    (folder / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(dt.DtkitError, match="spaces"):
        dt.load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.fixture(scope="module")
def unmarked():
    """MountainCar's limit is 200 steps, and a car that only rocks never ends early. Two episodes and a fragment."""
    data = dt.collect("MountainCar-v0", lambda seen: 2, 3)
    arrays = {name: np.concatenate(arrays_of(data, name)[0])[:450] for name in ("observations", "actions", "rewards")}
    following = np.concatenate([np.vstack([each.observations[1:], each.final_observation]) for each in data])
    return arrays | {"terminals": np.zeros(450), "timeouts": None}, following[:450]


@pytest.mark.parametrize("with_next", [False, True])
def test_without_timeouts_episodes_end_at_the_tasks_limit(unmarked, with_next, tmp_path):
    arrays, following = unmarked
    path = write_d4rl(tmp_path / "data.hdf5", **arrays, next_observations=following if with_next else None)
    assert [(len(each), each.truncated) for each in dt.load(path, task="MountainCar-v0")] == [(200, True)] * 2


def test_without_timeouts_a_limit_that_the_observations_do_not_show_is_refused(unmarked, tmp_path):
    shifted = {name: None if array is None else array[30:] for name, array in unmarked[0].items()}
    for task in ("MountainCar-v0", "custom"):
        with pytest.raises(dt.DtkitError, match="marks no `timeouts`"):
            dt.load(write_d4rl(tmp_path / "data.hdf5", **shifted), task=task)
