import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtkit as dt
from dtkit.method.sampling import best_episodes, episode_weights, step_probabilities
from dtkit.run.preparing import problem_of, settle


def episodes(*kinds, unit=1.0):
    """Each is a length, a return, whether it succeeds, and the deviation of white noise on a smooth sweep."""
    rng = np.random.default_rng(0)
    actions = [unit * (np.linspace(-1, 1, n)[:, None] + rng.normal(0, noise, (n, 3))) for n, _, _, noise in kinds]
    rewards = [np.r_[np.zeros(n - 1), total] for n, total, _, _ in kinds]
    return dt.Dataset.from_arrays(actions, actions, rewards, success=[kind[2] for kind in kinds])


def shares(data, config):
    config = settle(config, data)
    return step_probabilities(data, episode_weights(data, config, problem_of(data)), config) * [
        len(episode) for episode in data
    ]


KIND = st.tuples(st.integers(1, 30), st.integers(-5, 5), st.booleans(), st.sampled_from([0, 0.01, 1]))


@given(st.lists(KIND, min_size=1, max_size=8), st.floats(0, 1), st.booleans())
def test_the_best_episodes_get_the_emphasis_and_no_step_gets_less_than_the_rest(kinds, emphasis, smooth):
    data = episodes(*kinds * 50)
    lengths = np.array([len(episode) for episode in data])
    extra = shares(data, dt.Config(emphasis=emphasis, prefer_smooth=smooth))
    extra -= (1 - emphasis) * lengths / lengths.sum()
    assert extra.min() > -1e-9
    assert (extra.sum(), extra[best_episodes(data, problem_of(data))].sum()) == pytest.approx((emphasis, emphasis))


@pytest.mark.parametrize("unit", [0.01, 1, 100])
def test_shaky_successes_are_passed_over_in_any_unit_but_a_slight_tremor_is_not(unit):
    data = episodes(*[(90, 5, True, 0)] * 60, (90, 5, True, 0.03), (90, 5, True, 0.6), unit=unit)
    *_, smooth, slight, shaky = shares(data, dt.Config(emphasis=1))
    assert slight > 0.95 * smooth > 10 * shaky


@pytest.mark.parametrize(("shaky", "wanted"), [(47, 3 / 50), (200, 3 / 50), (7, 3 / 10)])
def test_a_few_smooth_successes_do_not_take_all_the_samples(shaky, wanted):
    data = episodes(*[(90, 5, True, 0)] * 3, *[(90, 5, True, 2)] * shaky)
    assert shares(data, dt.Config(emphasis=1))[:3].sum() == pytest.approx(wanted, rel=0.01)


def test_the_baselines_sample_all_successes_alike():
    data = episodes(*[(30, 1, True, 0), (90, 5, True, 0.6)] * 100)
    assert shares(data, dt.Config.preset("filtered-bc", emphasis=1)) == pytest.approx([1 / 200] * 200)


def test_a_few_successes_do_not_crowd_out_the_other_episodes():
    data = episodes(*[(90, 5, True, 0)] * 5, *[(90, 4, False, 0)] * 85)
    assert shares(data, dt.Config(emphasis=1))[:5].sum() == pytest.approx(0.1 + 0.9 * 5 / 90)
