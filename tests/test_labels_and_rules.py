"""Labels that are missing or several, and rewards that cannot mean what they seem to."""

from dataclasses import replace

import numpy as np
import pytest
import reach
from helpers import small

import dtkit as dt

ROWS = np.ones((4, 40, 1))


def test_an_episode_with_no_label_is_not_a_failure():
    labelled = dt.Dataset.from_arrays(ROWS, ROWS, success=[True, True, True, False])
    mixed = labelled + dt.Dataset.from_arrays(ROWS, ROWS)
    assert len(mixed.filter(success=False)) == 1 and mixed.table().success.mean() == 0.75
    for refused in (lambda: dt.relabel(mixed, dt.SuccessBonus(100)), lambda: dt.train(mixed, small())):
        with pytest.raises(dt.DtkitError, match="4 of the 8 have no label"):
            refused()
    assert dt.train(mixed, dt.Config.preset("bc", steps=1)).step == 1
    assert len(mixed.filter(lambda episode: episode.is_labelled)) == 4


def test_an_episodes_task_filters_and_is_an_input_where_there_are_several(tmp_path):
    ways = {"push": 1.0, "pull": -1.0}
    parts = (dt.Dataset.from_arrays(ROWS, way * ROWS).labelled(task=task) for task, way in ways.items())
    data = dt.load((next(parts) + next(parts)).save(tmp_path / "both.hdf5"))
    assert data.filter(task="pull").table().task.tolist() == ["pull"] * 4
    policy = dt.load_policy(dt.train(data, small(steps=150, head="mse", chunk=1)).run)
    for task, way in ways.items():
        policy.reset(task=task)
        assert policy.act([1.0]) == pytest.approx([way], abs=0.2)
    with pytest.raises(dt.DtkitError, match=r"reset\(task=\)"):
        policy.reset()
    swapped = dt.Dataset((replace(each, task="pull" if each.task == "push" else "push") for each in data), data.spec)
    assert swapped.fingerprint != data.fingerprint


def jerk(dense, success, step, observation, action, previous_action):
    return dense - np.abs(action - previous_action).sum()


def test_a_rule_may_see_the_previous_action_in_data_and_in_rollouts_alike(tmp_path):
    data = dt.relabel(dt.collect(reach.make, reach.operator, 5), jerk)
    changes = np.diff(data[0].actions, axis=0, prepend=0)
    np.testing.assert_allclose(data[0].rewards, data[0].dense - np.abs(changes).sum(1), atol=1e-6)
    policy = dt.load_policy(dt.train(data, small(chunk=1)).run, reward=jerk, task=reach.make)
    episode = dt.evaluate(policy, 0, episodes=3).episodes[1]
    policy.reset(0)
    for observation, reward in zip(episode.observations, [0, *episode.dense], strict=False):
        policy.act(observation, reward)
    assert policy._actor.return_to_go == pytest.approx([-episode.rewards[:-1].sum()], abs=1e-3)


def test_a_rule_that_keeps_state_is_refused(toy):
    last = [0]

    def remembering(dense, success, step, observation, action):
        change, last[0] = action[0] - last[0] * (step > 1), action[0]
        return -abs(change)

    with pytest.raises(dt.DtkitError, match=r"keeps state.*previous_action"):
        dt.relabel(toy, remembering)


def test_a_bonus_that_no_episode_earns_is_named():
    data = dt.Dataset.from_arrays(ROWS, ROWS, success=[True] * 4)
    with pytest.raises(dt.DtkitError, match=r"never paid.*40 steps.*SuccessBonus\(80\)"):
        dt.train(dt.relabel(data, dt.SuccessBonus(30)), small())
