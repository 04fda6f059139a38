"""An environment gives the same result here as in its user's own loop, or a refusal."""

import gymnasium
import numpy as np
import pytest
import reach
from gymnasium import spaces, wrappers
from helpers import small

import dtkit as dt


class Unseeded(reach.Reach):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(np.random.default_rng().integers(2**32)))


class OwnGenerator(reach.Reach):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=None if self._np_random else 0)


class SharedHand(reach.Reach):
    hands = np.zeros(2)
    hand = property(lambda self: self.hands.copy(), lambda self, value: np.copyto(self.hands, value))


def score(task):
    return dt.evaluate(dt.train(dt.collect(task, lambda seen: [0.5, 0.5], 3), small(steps=1)), episodes=3)


@pytest.mark.parametrize("kind", [reach.Reach, Unseeded])
def test_one_shared_environment_is_refused(kind):
    env = wrappers.TimeLimit(kind(), 6)
    with pytest.raises(dt.DtkitError, match="same environment each time"):
        score(lambda: env)


@pytest.mark.parametrize(
    "make",
    [lambda: wrappers.NormalizeObservation(wrappers.FlattenObservation(reach.Reach())), OwnGenerator, SharedHand],
    ids=["running statistics", "a generator of its own", "state in its class"],
)
def test_episodes_that_depend_on_each_other_are_refused(make):
    with pytest.raises(dt.DtkitError, match="depends on other episodes"):
        score(lambda: wrappers.TimeLimit(make(), 6))


def test_an_unseeded_environment_is_scored_and_its_practice_is_found_again():
    def make():
        return wrappers.TimeLimit(Unseeded(), 6)

    data = dt.collect(make, reach.operator, 3)
    policy = dt.train(data, small(steps=1))
    assert len({dt.improve(policy, data, 1, updates=1, episodes=2).run for _ in range(2)}) == 1


def test_an_action_that_is_scaled_in_place_is_recorded_as_it_was_given():
    def halve(action):
        action /= 2
        return action

    data = dt.collect(lambda: wrappers.TransformAction(reach.make(), halve, None), reach.operator, 2)
    np.testing.assert_allclose(np.linalg.norm(data[0].actions, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("horizon", [3, 9])
def test_a_horizon_is_honoured_and_leaves_the_observed_time_alone(horizon):
    def make():
        return wrappers.TimeAwareObservation(gymnasium.make("Pendulum-v1", max_episode_steps=5), normalize_time=True)

    (episode,) = dt.collect(make, lambda seen: [0.0], 1, horizon=horizon)
    np.testing.assert_allclose(episode.observations[:, -1], np.arange(horizon) / 5)


class Walk(gymnasium.Env):
    observation_space = spaces.Box(-9, 9, (1,))

    def __init__(self, actions):
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.choice([-2.0, 2.0], 1)
        return self.place, {}

    def step(self, action):
        assert action in self.action_space
        self.place = self.place + action - self.action_space.start - 1
        return self.place, -1.0, not self.place[0], False, {"success": not self.place[0]}


@pytest.mark.parametrize("start", [-5, -1, 2])
def test_choices_may_start_anywhere(start):
    def make():
        return wrappers.TimeLimit(Walk(spaces.Discrete(3, start=start)), 2)

    data = dt.collect(make, lambda seen: start + 1 - int(np.sign(seen[0])), 12)
    policy = dt.train(data, small(steps=100, use_action=True))
    assert dt.evaluate(dt.load_policy(policy.run, task=make), episodes=8).success_rate == 1


@pytest.mark.parametrize("space", [spaces.MultiDiscrete([3, 3]), spaces.MultiBinary(2), spaces.Box(0, 3, (2,), int)])
def test_several_choices_at_once_are_refused(space):
    with pytest.raises(dt.DtkitError, match="Discrete, and a flat Box of floats"):
        dt.collect(lambda: Walk(space), lambda seen: space.sample(), 1)


def test_task_takes_the_name_that_a_dataset_gives():
    data = dt.collect(reach.make, reach.operator, 1)
    assert data.task == "make" and isinstance(dt.make_env(data.task).unwrapped, reach.Reach)
