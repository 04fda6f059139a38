import gymnasium
import numpy as np
import pytest
import torch
from helpers import assert_same, small
from hypothesis import given
from hypothesis import strategies as st

import dtkit as dt
from dtkit.data.rollouts import PURPOSES, episode_seeds
from dtkit.support.intervals import mean_interval, rate_interval


@pytest.mark.parametrize(
    ("task", "size"),
    [("lift", 19), ("can", 23), ("square", 23), ("hopper", 11), ("walker2d", 17), ("CartPole-v1", 4), ("pusht", 5)],
)
def test_an_episode_depends_on_its_seed_alone(task, size):
    def episode(env, seed):
        env.action_space.seed(0)
        return np.array([env.reset(seed=seed)[0], *(env.step(env.action_space.sample())[0] for _ in range(5))])

    fresh, used = dt.make_env(task), dt.make_env(task)
    other = episode(used, 2)
    assert isinstance(fresh, gymnasium.Env) and other.shape == (6, size)
    np.testing.assert_array_equal(episode(fresh, 1), episode(used, 1))
    assert not np.allclose(episode(fresh, 1), other)


def test_workers_change_nothing(lift_policy):
    one, three = (dt.evaluate(lift_policy, episodes=5, horizon=15, workers=workers) for workers in (1, 3))
    assert_same(one.episodes, three.episodes)
    assert len(set(one.returns)) == 5


def test_walkers_in_processes_match_one_thread():
    policy = dt.train(dt.load("hopper-mixed", scale=0.006), small())
    one, two = (dt.evaluate(policy, episodes=16, horizon=20, workers=workers) for workers in (1, 2))
    assert_same(one.episodes, two.episodes)
    assert np.isnan(one.success_rate)


def test_a_users_own_loop_matches_evaluate(lift_policy):
    wanted = dt.evaluate(lift_policy, 300, episodes=1, horizon=12).episodes[0]
    env, reward = dt.make_env("lift"), 0.0
    observation, _ = env.reset(seed=wanted.seed)
    lift_policy.reset(300)
    for action in wanted.actions:
        np.testing.assert_array_equal(lift_policy.act(observation, reward), action)
        observation, reward, *_ = env.step(action)


@given(st.lists(st.tuples(st.sampled_from(list(PURPOSES)), st.integers(0, 50)), min_size=2, unique=True))
def test_purposes_and_seeds_never_share_a_start(uses):
    seeds = [seed for use in uses for seed in episode_seeds(*use, 200)]
    assert len(set(seeds)) == len(seeds)


def test_sweep_marks_targets_outside_the_data(lift_policy):
    curve = dt.sweep(lift_policy, 2, targets=[lift_policy.returns.max(), 250, 9000], horizon=3)
    assert curve.in_data.tolist() == [True, False, False]
    assert curve.episodes.tolist() == [2, 2, 2]


def test_collect_records_a_policy_with_the_dense_reward(lift_policy):
    data = dt.collect("lift", lift_policy, 2, horizon=5, quality="mine")
    assert [(len(each), each.states.shape, each.quality) for each in data] == [(5, (6, 32), "mine")] * 2
    assert data.rule is None
    with pytest.raises(dt.DtkitError, match="trained on lift"):
        dt.collect("can", lift_policy, 1)


def test_collect_records_the_action_that_was_taken_and_refuses_a_bad_one():
    assert dt.collect("lift", lambda seen: np.full(7, 5.0), 1, horizon=2)[0].actions.max() == 1
    for action in (np.full(3, np.nan), np.zeros(4)):
        with pytest.raises(dt.DtkitError, match="finite, with shape"):
            dt.collect("hopper", lambda seen, action=action: action, 1)


def test_intervals_match_textbook_values():
    assert rate_interval(100, 100) == pytest.approx((0.963, 1), abs=1e-3)
    assert mean_interval([1, 2, 3]) == pytest.approx((-0.484, 4.484), abs=1e-3)
    assert mean_interval([0] * 6, (0, 1)) == pytest.approx((0, 0.459), abs=1e-3)  # Clopper and Pearson's
    assert mean_interval([500.0] * 100) == pytest.approx((481.9, 518.1), abs=0.1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"episodes": 0}, "episodes"),
        ({"seed": -1}, "seed"),
        ({"horizon": 0}, "horizon"),
        ({"target": float("nan")}, "finite"),
        ({"engine": "warp"}, "compiled, robosuite"),
    ],
)
def test_bad_evaluations_are_refused(lift_policy, options, cause):
    with pytest.raises(dt.DtkitError, match=cause):
        dt.evaluate(lift_policy, **options)


def test_bad_tasks_states_and_actions_are_refused():
    for name in ("lifting", "os:Thing-v0"):
        with pytest.raises(dt.DtkitError, match="lift, can, square"):
            dt.make_env(name)
    env = dt.make_env("lift")
    with pytest.raises(dt.DtkitError, match="32 finite"):
        env.reset(options={"state": np.zeros(71)})
    with pytest.raises(dt.DtkitError, match="finite"):
        env.step(np.full(7, np.nan))


def test_act_takes_a_dict_and_names_what_else_it_is_given(lift_policy):
    observation, info = dt.make_env("lift").reset(seed=0)
    named = {key: observation[part] for key, part in reversed(lift_policy.spec.slices.items())}
    flat, by_name = ((lift_policy.reset(), lift_policy.act(each))[1] for each in (observation, named))
    np.testing.assert_array_equal(flat, by_name)
    for wrong, cause in [((observation, info), "pair"), ({"object": 0}, "lacks"), ("up", "array of numbers")]:
        with pytest.raises(dt.DtkitError, match=cause):
            lift_policy.act(wrong)


def test_a_users_head_that_samples_is_seeded(lift):
    class Noisy(dt.Regression):
        def act(self, hidden):
            return super().act(hidden) + 0.3 * torch.randn(7, device=hidden.device)

    policy = dt.train(lift, small(chunk=1), model=lambda config, actions: Noisy(torch.nn.Linear(16, 7), 7))
    before = torch.get_rng_state()
    first = dt.evaluate(policy, episodes=2, horizon=3)
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    assert_same(first.episodes, dt.evaluate(policy, episodes=2, horizon=3).episodes)
