"""People pause. The recipe leaves that out, keeps the waits that a task needs, and never stalls for good."""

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


def test_no_step_is_idle_while_its_pictures_change():
    rng = np.random.default_rng(0)

    def dawdler(observation):
        return reach.operator(observation) * (rng.random() < 0.5)

    seeing = dt.collect(reach.make_seen, dawdler, 12, workers=1)
    assert preparing.problem_of(seeing).rest == (0, 0)
    seen = [
        {"top": rng.integers(256, size=(len(each), 32, 32, 3), dtype="u1"), "hand": each.observations}
        for each in seeing
    ]
    busy = dt.Dataset.from_arrays(seen, [each.actions for each in seeing], success=[True] * 12)
    assert preparing.problem_of(busy).ends_at_goal and preparing.problem_of(busy).rest == ()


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
