"""People pause. The recipe leaves that out, keeps the waits that a task needs, and never stalls for good."""

from dataclasses import replace

import door
import numpy as np
import pytest
import reach
import torch
from helpers import small
from hypothesis import given
from hypothesis import strategies as st

import dtkit as dt
from dtkit.method.batches import Buffer
from dtkit.method.model import DecisionTransformer
from dtkit.method.pauses import without_pauses
from dtkit.run import preparing
from dtkit.support.devices import CPU

CONFIG = dt.Config(steps=700, width=48, batch=128)


@pytest.fixture(scope="module")
def dawdling():
    return door.dataset()


@pytest.fixture(scope="module")
def policy(dawdling, tmp_path_factory):
    return dt.train(dawdling, CONFIG, tmp_path_factory.mktemp("door"))


def median_steps(episodes):
    return np.median([len(episode) for episode in episodes])


@given(st.integers(0, 10**6))
def test_only_idle_steps_go_in_any_units(seed):
    rng = np.random.default_rng(seed)
    seen, taken = door.recordings(6, seed)
    units, zero = 10.0 ** rng.integers(-4, 4, 5), rng.integers(-3, 3, 5)
    disguised = [(each + zero[:3]) * units[:3] for each in seen], [(each + zero[3:]) * units[3:] for each in taken]
    data = dt.Dataset.from_arrays(*disguised, success=[True] * 6)
    for episode, actions in zip(without_pauses(data, dt.SuccessBonus(400)), taken, strict=True):
        presses, flags = (episode.actions / units[3:] - zero[3:]).round().T
        is_open = (episode.observations[:, 2] / units[2] - zero[2]).round()
        assert presses.sum() == actions[:, 0].sum() and flags[0] == 0 and flags[-1] == 1
        assert presses[is_open == 1].all()
        assert episode.success and episode.total == 1 + 400 - len(episode)


def test_the_wait_for_a_door_survives_and_the_dawdling_does_not(policy, dawdling):
    result = dt.evaluate(policy, episodes=20, workers=1)
    assert result.success_rate >= 0.9
    assert median_steps(result.episodes) < 0.6 * median_steps(dawdling)
    assert policy.default_target > dawdling.returns.max()
    assert policy.covers(policy.default_target + 0.5) and not policy.covers(400)  # the slider rounds it


def test_the_slider_reaches_from_the_drivers_pace_to_the_fastest(policy):
    targets = policy.targets(3)
    results = [dt.evaluate(policy, target, 10, workers=1) for target in targets]
    assert min(result.success_rate for result in results) >= 0.9
    medians = [median_steps(result.episodes) for result in results]
    assert medians == pytest.approx([400 - target for target in targets], abs=0.2 * np.ptp(targets))


def test_a_stored_run_acts_the_same(policy):
    stored = dt.load_policy(policy.run, task=door.make)
    for target in policy.targets(2):
        (first,), (second,) = (dt.evaluate(each, target, 1).episodes for each in (policy, stored))
        np.testing.assert_array_equal(first.actions, second.actions)


def test_running_sums_decode_to_the_actions(dawdling):
    model = DecisionTransformer(preparing.settle(small(), dawdling), preparing.problem_of(dawdling))
    buffer, _ = preparing.prepare(dawdling, model, CPU)
    window, actions, *_ = buffer.batch(buffer.spread(64), 1, 20)
    path = model.inputs.encode(actions, window.observation)
    assert model.problem.rest == (0, None) and (path[..., 0].diff() >= 0).all()
    torch.testing.assert_close(model.inputs.decode(path, window.observation), actions, atol=1e-4, rtol=0)


def test_pauses_go_whatever_the_reward_but_not_in_the_papers_preset(dawdling):
    assert preparing.settle(dt.Config(), dt.relabel(dawdling, dt.Sparse())).drop_pauses
    config = preparing.settle(dt.Config.preset("paper-small"), dawdling)
    assert not (config.drop_pauses or config.use_sums)


def test_pauses_stay_where_pictures_may_show_their_reason():
    rng = np.random.default_rng(0)

    def dawdler(observation):
        return reach.operator(observation) * (rng.random() < 0.5)

    blind, seeing = (dt.collect(make, dawdler, 12, workers=1) for make in (reach.make, reach.make_seen))
    assert preparing.problem_of(blind).rest == (0, 0)
    assert preparing.problem_of(seeing).rest == ()


def test_an_overdue_policy_tries_other_actions_in_a_state_that_does_not_change(dawdling):
    policy = dt.train(dawdling, small(use_return=False, drop_pauses=False, execute=1))
    overdue = policy.model.problem.overdue
    policy.reset()
    actions = np.array([policy.act([0.3, 0, 0]) for _ in range(overdue + 10)])
    assert overdue > median_steps(dawdling)
    assert len(np.unique(actions[:overdue], axis=0)) == 1
    assert len(np.unique(actions[overdue:], axis=0)) > 5


@pytest.mark.slow
def test_onnx_pauses_and_retries_as_act_does(policy, tmp_path):
    import onnxruntime

    policy = policy.copy()
    policy.model.problem = replace(policy.model.problem, overdue=30)
    session = onnxruntime.InferenceSession(policy.export(tmp_path / "policy.onnx"))
    target = policy.target_range[0]
    (episode,) = dt.evaluate(policy, target, 1, horizon=60, workers=1).episodes
    for step in range(0, len(episode), policy.config.execute):
        inputs = {"observations": episode.observations[step], "previous_actions": episode.actions[step - 1]}
        inputs |= {"return_to_go": target, "steps": step}
        (actions,) = session.run(None, {name: [[value]] for name, value in inputs.items()})
        taken = episode.actions[step : step + policy.config.execute]
        np.testing.assert_allclose(actions[0, : len(taken)], taken, atol=1e-3)


def test_with_a_camera_a_wait_that_only_its_pictures_show_survives():
    seen, taken = door.recordings(6)
    filmed = []
    for observations in seen:
        pictures = np.zeros((len(observations), 42, 42, 3), np.uint8)
        pictures[:, :8, :8] = 255 * observations[:, 2, None, None, None]  # the door, in one corner
        pictures[:, 20:] = 150 * observations[:, 0, None, None, None]
        filmed.append({"top": pictures, "cart": observations[:, :2]})
    data = dt.relabel(dt.Dataset.from_arrays(filmed, taken, success=[True] * 6), dt.SuccessBonus(400))
    model = dt.train(data, small(steps=1)).model
    lessons = preparing.lessons_of(data, model)
    for lesson, told in zip(lessons, without_pauses(door.dataset(6), data.rule), strict=True):
        np.testing.assert_array_equal(lesson.frames, told.frames)
    buffer = Buffer(lessons, np.ones(6), model.problem, CPU)
    places = buffer.spread(30)
    greys = buffer.frames(places, buffer.steps.time[places], model.encoder.read)[:, 0, -1, -1, 0]
    np.testing.assert_allclose(greys, 150 * buffer.steps.observation[places, 0], atol=1.1)
