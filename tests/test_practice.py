import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import reach
import torch
from helpers import small, snapshot
from hypothesis import given
from hypothesis import strategies as st

import dtkit as dt
from dtkit import improving
from dtkit.practice import exploration, learner
from dtkit.practice.correction import STRENGTHS, Correction
from dtkit.practice.exploration import decisions_of
from dtkit.run.practice_folder import PracticeFolder

improve = partial(dt.improve, updates=8, episodes=16, workers=1)


@pytest.fixture(scope="module")
def data():
    """Half speed, with a shake that shows what faster actions are."""
    rng = np.random.default_rng(0)
    return dt.collect(reach.make, lambda seen: reach.operator(seen, 0.4) + rng.normal(0, 0.25, 2), 60)


@pytest.fixture(scope="module", autouse=True)
def brief_updates():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learner, "CRITIC_STEPS", 40)
        patch.setattr(learner, "CLIMB_STEPS", 40)
        yield


@pytest.fixture(scope="module", params=[1, 2], ids=["steps", "chunks"])
def policy(data, request):
    return dt.train(data, small(steps=400, batch=64, head="mse", chunk=request.param, execute=request.param))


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


def test_the_slider_reaches_from_the_old_returns_to_the_new(policy, better):
    curve = dt.sweep(better, 30, targets=4, workers=1)
    assert curve.target.iloc[0] <= policy.targets(2)[0] + 1e-3
    assert curve.target.iloc[-1] == better.default_target
    assert (curve["return"].diff().dropna() > 0).all()
    assert curve.in_data.iloc[-1]


@given(st.lists(st.floats(-1e4, 1e4), min_size=9, max_size=9), st.floats(-1e4, 1e4), st.floats(0, 1e3))
def test_the_strength_rises_with_the_target_whatever_was_measured(measured, default, span):
    correction = Correction(small(execute=1), 3, 2)
    correction.begin(0.1, default - span, default)
    torch.testing.assert_close(correction.strength_for(correction.returns)[1], torch.tensor(STRENGTHS))
    correction.calibrate(np.array(measured)[:, None])
    asked, strength = correction.strength_for(torch.linspace(-2e4, 2e4, 200))
    assert (asked.diff() >= 0).all() and (strength.diff() >= 0).all()
    _, top = correction.reach
    assert top == pytest.approx(measured[-1], abs=1e-2)
    assert [float(each) for each in correction.strength_for(torch.tensor([top]))] == pytest.approx(
        [default, 1], abs=1e-2
    )


def test_under_a_sparse_reward_the_strength_is_the_chance_of_success():
    correction = Correction(small(execute=1), 3, 2)
    correction.begin(0.1, 1, 1)
    correction.calibrate(1.0 * (np.arange(10) < np.arange(1, 10)[:, None]))
    assert correction.reach == pytest.approx((0.5, 0.9))
    assert correction.strength_for(torch.tensor([0.5, 0.99]))[1].tolist() == [0, 1]


def test_more_rounds_need_no_episodes_and_take_no_scores_of_other_weights(data, tmp_path):
    policy = dt.train(data, small(steps=400, batch=64, head="mse", chunk=1), evaluations=1, workers=1)
    first = improve(policy, data, 1, tmp_path, horizon=12)
    assert (list(first.returns), first.failure_target) == (list(policy.returns), policy.failure_target)
    (tmp_path / "episodes.hdf5").unlink()
    state = torch.get_rng_state()
    second = improve(policy, data, 3, tmp_path, horizon=12)
    assert torch.equal(state, torch.get_rng_state())
    assert first.log != second.log
    dt.evaluate(first, workers=1)
    assert "return" not in dt.runs(tmp_path)
    assert dt.evaluate(second, workers=1).mean_return == dt.runs(tmp_path)["return"].item()


def test_a_practised_policy_practises_on_but_is_not_trained_on(data, policy, better, tmp_path):
    again = improve(better, data, 1, tmp_path, updates=1)
    assert dt.evaluate(again, workers=1).mean_return > dt.evaluate(policy, workers=1).mean_return + 1
    earlier, later = ({each.seed for each in dt.load(run / "episodes.hdf5")} for run in (better.run, tmp_path))
    assert not earlier & later
    with pytest.raises(dt.DtkitError, match="has practised"):
        dt.train(data, init=better)
    with pytest.raises(dt.DtkitError, match="holds a practised policy"):
        dt.train(data, policy.config, better.run)


def test_a_stopped_practice_ends_as_an_unbroken_one(policy, data, better, tmp_path, monkeypatch):
    def stopping(function, call):
        calls = []

        def stop(*given):
            calls.append(1)
            if len(calls) == call:
                raise KeyboardInterrupt
            return function(*given)

        return stop

    for module, name, call in ((exploration, "_play", 3), (PracticeFolder, "add_row", 2)):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="Run it again"):
            patch.setattr(module, name, stopping(getattr(module, name), call))
            improve(policy, data, 2, tmp_path)
    resumed = improve(policy, data, 2, tmp_path)
    torch.testing.assert_close(resumed.weights(), better.weights(), rtol=0, atol=0)
    assert dt.load(tmp_path / "episodes.hdf5").fingerprint == dt.load(better.run / "episodes.hdf5").fingerprint
    before = snapshot(tmp_path)
    improve(policy, data, 2, tmp_path)
    with pytest.raises(dt.DtkitError, match="another data"):
        improve(policy, data[:9], 2, tmp_path)
    assert snapshot(tmp_path) == before

    monkeypatch.setattr(reach.Reach, "step", lambda env, action: (env.observe(), 0.0, True, False, {}))
    with pytest.raises(dt.DtkitError, match="another environment"):
        improve(dt.load_policy(policy.run, task=reach.make), data, 2, tmp_path)


def test_a_round_that_does_harm_is_not_handed_back(policy, data, tmp_path, monkeypatch):
    def backwards(*given):
        decisions = decisions_of(*given)
        return decisions._replace(rewards=-decisions.rewards, wins=decisions.is_last & ~decisions.wins)

    monkeypatch.setattr(exploration, "decisions_of", backwards)
    kept = improve(policy, data, 1, tmp_path)
    torch.testing.assert_close(kept.weights(), policy.weights(), rtol=0, atol=0)
    assert json.loads((tmp_path / "run.json").read_text())["practice"]["round"] == 0


def test_speed_is_not_bought_with_failures():
    assert not improving.is_no_worse({"return": 9, "success": 0.8}, {"return": 1, "success": 0.9})
    assert improving.is_no_worse({"return": 9, "success": np.nan}, {"return": 1, "success": np.nan})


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


def test_fewer_rounds_give_back_the_policy_of_more(policy, data, better):
    before = snapshot(better.run)
    assert improve(policy, data, 1, better.run).fingerprint == better.fingerprint
    assert snapshot(better.run) == before


def test_practice_keeps_the_record_of_its_own_policy_whatever_the_folder_now_holds(data, tmp_path):
    old = dt.train(data, small(), tmp_path / "run")
    shutil.rmtree(old.run)
    dt.train(dt.relabel(data, dt.SuccessBonus(100)), small(width=8), tmp_path / "run")
    again = dt.load_policy(improve(old, data, 1, updates=1, episodes=2).run)
    assert (again.rule, again.config, list(again.returns)) == (old.rule, old.config, list(old.returns))
