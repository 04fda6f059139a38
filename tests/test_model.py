"""One contract, for either tokenisation with any head."""

import itertools

import numpy as np
import pytest
import torch
from helpers import small
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal

import dtkit as dt
from dtkit.method.config import PRESETS
from dtkit.method.heads import Mixture
from dtkit.method.optimiser import learning_rate
from dtkit.method.windows import Batch, Buffer, Steps, windows_at
from dtkit.training import settle

CONTEXT = 4
CPU = torch.device("cpu")


def charged(dense, success, step, observation, action):
    return dense - 0.1 * np.sum(action) + observation[0] + 0.01 * step


@pytest.fixture(scope="module", params=itertools.product(["joint", "separate"], ["gmm", "gaussian", "mse", None]))
def policy(request, lift):
    tokens, head = request.param
    rng = np.random.default_rng(0)
    data = lift if head else dt.collect("CartPole-v1", lambda seen: rng.integers(2), 5)
    config = small(tokens=tokens, head=head, context=CONTEXT, use_action=True, chunk=3, execute=2, layers=2, steps=3)
    return dt.train(dt.relabel(data, charged), config, device="cpu")


def buffer(policy):
    episodes = dt.evaluate(policy, episodes=2, horizon=7).episodes
    return Buffer(episodes, np.ones(2), policy.model.features.shape.choices, CPU)


def scrambled(window, first):
    parts = [part.clone() for part in window]
    for part in parts[:3]:
        part[:, first:] = 100 * torch.randn_like(part[:, first:])
    return Steps(*parts)


def test_the_future_changes_nothing_and_the_past_does(policy):
    window, _ = windows_at(buffer(policy).steps, torch.tensor([5]), CONTEXT)
    before = policy.model(window)
    for first in range(1, CONTEXT):
        assert torch.equal(policy.model(scrambled(window, first))[:, :first], before[:, :first])
    window.observation[:, 0] += 1
    assert not torch.equal(policy.model(window)[:, -1], before[:, -1])


def test_padding_changes_neither_action_nor_loss(policy):
    batch = buffer(policy).at(torch.tensor([0.1], dtype=torch.float64), CONTEXT, 3)
    assert batch.mask[0, :, 0].tolist() == [True, True, False, False]
    other = Batch(scrambled(batch.window, 2), torch.where(batch.mask[..., None], batch.actions, 0.3), batch.mask)
    assert torch.equal(policy.model.act(other.window), policy.model.act(batch.window))
    assert policy.model.loss(other) == policy.model.loss(batch)


def test_a_rollout_sees_what_training_would(policy, monkeypatch):
    seen, act = [], policy.model.act
    monkeypatch.setattr(policy.model, "act", lambda window: seen.append(window) or act(window))
    episode = dt.evaluate(policy, 5.0, episodes=1, horizon=8).episodes[0]
    steps = Buffer([episode], np.ones(1), policy.model.features.shape.choices, CPU).steps
    steps = steps._replace(return_to_go=steps.return_to_go + 5.0 - episode.total)
    assert len(seen) == 4
    for turn, window in enumerate(seen):
        torch.testing.assert_close(window, windows_at(steps, torch.tensor([2 * turn]), CONTEXT)[0])


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(1, 8), st.integers(1, 5))
def test_windows_and_chunks_stay_inside_their_episode(lengths, context, chunk):
    marks = [np.full((length, 1), index + 1.0) for index, length in enumerate(lengths)]
    data = dt.Dataset.from_arrays(marks, marks, [np.ones(length) for length in lengths])
    window, actions, mask = Buffer(data, np.ones(len(data)), 0, CPU).sample(64, context, chunk)
    mark = window.observation[:, :1]
    assert (window.observation == mark).all() and (actions == mark[..., None]).all()
    assert torch.equal(window.previous, mark * (window.time > 0)[..., None])
    assert torch.equal(mask[:, 0].sum(-1), window.return_to_go[:, 0].clamp(max=chunk).long())


@pytest.mark.parametrize(("switch", "part"), [("use_return", "return_to_go"), ("use_action", "previous")])
def test_switches_hide_their_input(toy, switch, part):
    window, _ = windows_at(Buffer(toy, np.ones(len(toy)), 0, CPU).steps, torch.tensor([3]), 2)
    changed = window._replace(**{part: getattr(window, part) - 0.5})
    for shown in (True, False):
        model = dt.train(toy, small(context=2, **{switch: shown}), device="cpu").model
        assert torch.equal(model.act(window), model.act(changed)) != shown


def test_the_mixtures_loss_is_its_negative_log_likelihood():
    head, features, actions = Mixture(small(chunk=2), 3, 5), torch.randn(4, 16), torch.rand(4, 2, 3)
    weight, mean, log_deviation = head(features)
    mixture = MixtureSameFamily(Categorical(logits=weight), Independent(Normal(mean, log_deviation.exp()), 2))
    torch.testing.assert_close(head.loss(features, actions, torch.ones(4, 2, dtype=bool)), -mixture.log_prob(actions))


def test_the_warm_up_is_the_papers_and_shrinks_to_fit():
    paper = dt.Config.preset("paper-small")
    assert [learning_rate(paper, step) for step in (999, 1999, 99_999)] == pytest.approx([2.5e-4, 5e-4, 5e-4])
    assert learning_rate(dt.Config.preset("paper-small", steps=100), 10) == 5e-4


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_trains_and_acts(lift, preset):
    policy = dt.train(lift, dt.Config.preset(preset, steps=2, batch=4))
    assert np.abs(dt.evaluate(policy, episodes=1, horizon=2).episodes[0].actions).max() <= 1


@pytest.mark.parametrize(
    "changes",
    [{"steps": 0}, {"steps": 1.5}, {"head": "flow"}, {"width": 30}, {"chunk": 2, "execute": 3}, {"dropout": np.nan}],
)
def test_bad_configs_are_refused_by_name(changes):
    with pytest.raises(dt.DtkitError, match=next(iter(changes))):
        dt.Config(**changes)


@pytest.mark.parametrize(
    ("size", "wanted"), [(200, 6000), (2400, 6000), (4000, 10_000), (6400, 16_000), (9000, 16_000)]
)
def test_the_default_and_its_baselines_train_longer_on_more_data(size, wanted):
    rows = np.zeros((1, 100, 1))
    data = dt.Dataset.from_arrays(rows, rows, rows[..., 0], success=[True])[[0] * size]
    assert {settle(dt.Config.preset(name), data).steps for name in ("default", "bc", "filtered-bc")} == {wanted}
    assert settle(dt.Config(steps=7), data).steps == 7
