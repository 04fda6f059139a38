import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtkit as dt
from dtkit.method.sampling import best_episodes, episode_weights, step_probabilities
from dtkit.training import settle


def episodes(*kinds, unit=1.0):
    """Each is a length, a return, whether it succeeds, and the deviation of white noise on a smooth sweep."""
    rng = np.random.default_rng(0)
    actions = [unit * (np.linspace(-1, 1, n)[:, None] + rng.normal(0, noise, (n, 3))) for n, _, _, noise in kinds]
    rewards = [np.r_[np.zeros(n - 1), total] for n, total, _, _ in kinds]
    return dt.Dataset.from_arrays(actions, actions, rewards, success=[kind[2] for kind in kinds])


def shares(data, config):
    config = settle(config, data)
    return step_probabilities(data, episode_weights(data, config), config) * [len(episode) for episode in data]


KIND = st.tuples(st.integers(1, 30), st.integers(-5, 5), st.booleans(), st.sampled_from([0, 0.01, 1]))


@given(st.lists(KIND, min_size=1, max_size=8), st.floats(0, 1), st.booleans(), st.booleans())
def test_the_best_episodes_get_the_emphasis_and_no_step_gets_less_than_the_rest(kinds, emphasis, ranked, steady):
    data = episodes(*kinds)
    lengths = np.array([len(episode) for episode in data])
    extra = shares(data, dt.Config(emphasis=emphasis, ranked=ranked, steady=steady))
    extra -= (1 - emphasis) * lengths / lengths.sum()
    assert extra.min() > -1e-9
    assert (extra.sum(), extra[best_episodes(data)].sum()) == pytest.approx((emphasis, emphasis))


def test_successes_are_drawn_by_the_rank_of_their_return():
    data = episodes((90, 7, True, 0), (90, 500, True, 0), (90, 8, True, 0), (90, 900, False, 0))
    assert shares(data, dt.Config(emphasis=1)) == pytest.approx([1 / 6, 3 / 6, 2 / 6, 0])


@pytest.mark.parametrize("unit", [0.01, 1, 100])
def test_shaky_successes_are_passed_over_in_any_unit_but_a_slight_tremor_is_not(unit):
    data = episodes(*[(90, 5, True, 0)] * 60, (90, 5, True, 0.03), (90, 5, True, 0.6), unit=unit)
    *_, smooth, slight, shaky = shares(data, dt.Config(emphasis=1))
    assert slight > 0.95 * smooth > 10 * shaky


@pytest.mark.parametrize(("shaky", "wanted"), [(7, 3 / 10), (200, 3 / 50)])
def test_a_few_steady_successes_do_not_take_all_the_draws(shaky, wanted):
    data = episodes(*[(90, 5, True, 0)] * 3, *[(90, 5, True, 2)] * shaky)
    assert shares(data, dt.Config(emphasis=1))[:3].sum() == pytest.approx(wanted, rel=0.01)


def test_the_baselines_draw_all_successes_alike():
    data = episodes(*[(30, 1, True, 0), (90, 5, True, 0.6)] * 100)
    assert shares(data, dt.Config.preset("filtered-bc", emphasis=1)) == pytest.approx([1 / 200] * 200)
