import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import reach
import torch
from helpers import small, snapshot

import dtkit as dt
from dtkit import exploration, practice

improve = partial(dt.improve, updates=5, episodes=12, workers=1)


@pytest.fixture(scope="module")
def data():
    """Half speed, with a shake that shows what faster actions are."""
    rng = np.random.default_rng(0)
    return dt.collect(reach.make, lambda seen: reach.operator(seen, 0.4) + rng.normal(0, 0.25, 2), 60)


@pytest.fixture(scope="module")
def policy(data):
    return dt.train(data, small(steps=400, batch=64, head="mse", chunk=1))


@pytest.fixture(scope="module")
def better(policy, data, tmp_path_factory):
    return improve(policy, data, 2, tmp_path_factory.mktemp("practice"))


def test_practice_helps_and_is_an_ordinary_run(policy, data, better):
    before, after = (dt.evaluate(each, episodes=50, workers=1) for each in (policy, better))
    assert after.mean_return > before.mean_return + 1
    assert after.success_rate >= before.success_rate
    again = dt.load_policy(better.run, task=reach.make)
    assert list(dt.evaluate(again, episodes=50, workers=1).returns) == list(after.returns)

    episodes, rounds = dt.load(better.run / "episodes.hdf5"), pd.read_csv(better.run / "rounds.csv")
    assert list(episodes.table().quality.unique()) == ["round 1", "round 2"]
    assert len({each.seed for each in [*episodes, *data]}) == len(episodes) + len(data)
    compared = (rounds.mean_steps * rounds.episodes).sum()
    assert rounds.simulator_steps.iloc[-1] == pytest.approx(sum(map(len, episodes)) + compared)
    assert list(dt.runs(better.run).index) == ["."]


def test_a_stopped_practice_ends_as_an_unbroken_one(policy, data, better, tmp_path, monkeypatch):
    def stopping(function, call):
        calls = []

        def stop(*given):
            calls.append(1)
            if len(calls) == call:
                raise KeyboardInterrupt
            return function(*given)

        return stop

    for module, name, call in ((exploration, "_play", 3), (practice, "_train_on", 2)):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="Run it again"):
            patch.setattr(module, name, stopping(getattr(module, name), call))
            improve(policy, data, 2, tmp_path)
    resumed = improve(policy, data, 2, tmp_path)
    torch.testing.assert_close(resumed.model.state_dict(), better.model.state_dict(), rtol=0, atol=0)
    before = snapshot(tmp_path)
    improve(policy, data, 2, tmp_path)
    with pytest.raises(dt.DtkitError, match="another data"):
        improve(policy, data[:9], 2, tmp_path)
    assert snapshot(tmp_path) == before

    monkeypatch.setattr(reach.Reach, "step", lambda env, action: (env.observe(), 0.0, True, False, {}))
    with pytest.raises(dt.DtkitError, match="another environment"):
        improve(dt.load_policy(policy.run, task=reach.make), data, 2, tmp_path)


def test_a_round_that_does_harm_is_not_handed_back(policy, data, tmp_path, monkeypatch):
    def backwards(practised, *given):
        return dt.Dataset([replace(each, actions=-each.actions) for each in practised], practised.spec, practised.rule)

    monkeypatch.setattr(practice, "_as_meant", backwards)
    kept = improve(policy, data, 1, tmp_path)
    torch.testing.assert_close(kept.model.state_dict(), policy.model.state_dict(), rtol=0, atol=0)
    assert json.loads((tmp_path / "run.json").read_text())["practice"]["round"] == 0


def test_speed_is_not_bought_with_failures():
    assert not practice.is_no_worse({"return": 9, "success": 0.8}, {"return": 1, "success": 0.9})
    assert practice.is_no_worse({"return": 9, "success": np.nan}, {"return": 1, "success": np.nan})


def test_choices_can_be_practised():
    rng = np.random.default_rng(0)
    data = dt.collect("CartPole-v1", lambda seen: int(seen[2] + rng.normal(0, 0.03) > 0), 30)
    policy = dt.train(data, small(steps=200))
    better = improve(policy, data, 1, updates=8, horizon=200)
    before, after = (dt.evaluate(each, episodes=15, horizon=200).mean_return for each in (policy, better))
    assert after > before + 5


def test_data_with_no_simulator_and_a_folder_of_other_files_are_refused(toy, policy, data):
    with pytest.raises(dt.DtkitError, match="practises in a simulator"):
        dt.improve(dt.train(toy, small()), toy)
    with pytest.raises(dt.DtkitError, match="did not write"):
        dt.improve(policy, data, run=policy.run)
