"""One contract, for either tokenisation with any head."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import small
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import (
    Categorical,
    Independent,
    MixtureSameFamily,
    Normal,
    TanhTransform,
    TransformedDistribution,
)

import dtkit as dt
from dtkit.method.batches import Buffer
from dtkit.method.config import PRESETS
from dtkit.method.heads import Flow, Mixture
from dtkit.method.inputs import Steps, windows_at
from dtkit.method.optimiser import Optimiser, learning_rate
from dtkit.run.preparing import prepare, problem_of
from dtkit.show.experiment import Experiment

CONTEXT = 4
CPU = torch.device("cpu")


def charged(dense, success, step, observation, action):
    return dense - 0.1 * np.sum(action) + observation[0] + 0.01 * step


@pytest.fixture(
    scope="module", params=itertools.product(["joint", "separate"], ["flow", "gmm", "gaussian", "mse", None])
)
def policy(request, lift):
    tokens, head = request.param
    rng = np.random.default_rng(0)
    data = lift if head else dt.collect("CartPole-v1", lambda seen: rng.integers(2), 5)
    config = small(tokens=tokens, head=head, context=CONTEXT, use_action=True, chunk=3, execute=2, layers=2, steps=3)
    return dt.train(dt.relabel(data, charged), config, device="cpu")


def buffer(policy):
    episodes = dt.evaluate(policy, episodes=2, horizon=7).episodes
    return Buffer(episodes, np.ones(2), policy.model.problem, CPU)


def scrambled(window, first):
    parts = [part.clone() for part in window]
    for part in parts[:3]:
        part[:, first:] = 100 * torch.randn_like(part[:, first:])
    return Steps(*parts)


def test_the_future_changes_nothing_and_the_past_does(policy):
    window, _ = windows_at(buffer(policy).steps, torch.tensor([5]), CONTEXT)
    before = policy.model.read(window)
    for first in range(1, CONTEXT):
        assert torch.equal(policy.model.read(scrambled(window, first))[:, :first], before[:, :first])
    window.observation[:, 0] += 1
    assert not torch.equal(policy.model.read(window)[:, -1], before[:, -1])


def test_padding_changes_neither_action_nor_loss(policy):
    batch = buffer(policy).batch(torch.tensor([1]), CONTEXT, 3)
    assert batch.mask[0, :, 0].tolist() == [True, True, False, False]
    other = batch._replace(window=scrambled(batch.window, 2))
    other = other._replace(actions=torch.where(batch.mask[..., None], batch.actions, 0.3))
    assert torch.equal(policy.model.act(other.window), policy.model.act(batch.window))
    losses = [(torch.manual_seed(0), policy.model.losses(each))[1] for each in (batch, other)]
    assert losses[0] == losses[1]


def test_a_rollout_sees_what_training_would(policy, monkeypatch):
    seen, act = [], policy.model.act
    monkeypatch.setattr(policy.model, "act", lambda window, *noise: seen.append(window) or act(window, *noise))
    episode = dt.evaluate(policy, 5.0, episodes=1, horizon=8).episodes[0]
    steps = Buffer([episode], np.ones(1), policy.model.problem, CPU).steps
    steps = steps._replace(return_to_go=steps.return_to_go + 5.0 - episode.total)
    assert len(seen) == 4
    for turn, window in enumerate(seen):
        torch.testing.assert_close(window, windows_at(steps, torch.tensor([2 * turn]), CONTEXT)[0])


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(1, 8), st.integers(1, 5))
def test_windows_and_chunks_stay_inside_their_episode(lengths, context, chunk):
    marks = [np.full((length, 1), index + 1.0) for index, length in enumerate(lengths)]
    data = dt.Dataset.from_arrays(marks, marks, [np.ones(length) for length in lengths])
    steps = Buffer(data, np.ones(len(data)), problem_of(data), CPU)
    window, actions, mask, *_ = steps.batch(steps.sample(64), context, chunk)
    mark = window.observation[:, :1]
    assert (window.observation == mark).all() and (actions == mark[..., None]).all()
    assert torch.equal(window.previous, mark * (window.time > 0)[..., None])
    assert torch.equal(mask[:, 0].sum(-1), window.return_to_go[:, 0].clamp(max=chunk).long())


@pytest.mark.parametrize(("switch", "part"), [("use_return", "return_to_go"), ("use_action", "previous")])
def test_switches_hide_their_input(toy, switch, part):
    window, _ = windows_at(Buffer(toy, np.ones(len(toy)), problem_of(toy), CPU).steps, torch.tensor([3]), 2)
    changed = window._replace(**{part: getattr(window, part) - 0.5})
    for shown in (True, False):
        model = dt.train(toy, small(context=2, **{switch: shown}), device="cpu").model
        assert torch.equal(model.act(window), model.act(changed)) != shown


def test_the_mixtures_loss_is_its_negative_log_likelihood():
    head, features, actions = Mixture(small(chunk=2), 3, 5), torch.randn(4, 16), torch.rand(4, 2, 3)
    weight, mean, log_deviation = head(features)
    mixture = MixtureSameFamily(Categorical(logits=weight), Independent(Normal(mean, log_deviation.exp()), 2))
    torch.testing.assert_close(head.loss(features, actions, torch.ones(4, 2, dtype=bool)), -mixture.log_prob(actions))


def test_a_squashed_mixture_is_the_tanh_of_one():
    torch.manual_seed(0)
    head, features, actions = Mixture(small(chunk=2, squash=True), 3, 5), torch.randn(4, 16), 0.98 * torch.rand(4, 2, 3)
    weight, mean, log_deviation = head(features)
    mixture = MixtureSameFamily(Categorical(logits=weight), Independent(Normal(mean, log_deviation.exp()), 2))
    wanted = -TransformedDistribution(mixture, TanhTransform()).log_prob(actions)
    torch.testing.assert_close(head.loss(features, actions, torch.ones(4, 2)), wanted)
    assert head.loss(features, torch.ones(4, 2, 3), torch.ones(4, 2)).isfinite().all()
    assert head.sample(features, 50 * torch.randn(4, head.noise_size), 1).abs().max() <= 1


@pytest.mark.parametrize("head", ["gmm", "mse"])
def test_the_papers_presets_sample_where_their_head_can(lift, head):
    policy = dt.train(lift, dt.Config.preset("paper-small", steps=2, batch=4, width=16, head=head))
    default, likeliest = (dt.evaluate(policy, episodes=1, horizon=2, temperature=each) for each in (None, 0))
    assert np.array_equal(default.episodes[0].actions, likeliest.episodes[0].actions) == (head == "mse")


@pytest.mark.parametrize(
    ("preset", "changes", "steps"), [("original", {}, 100_000), ("bc", {}, 20_000), ("bc", {"steps": 5}, 5)]
)
def test_the_full_budget_keeps_a_presets_steps(preset, changes, steps):
    assert Experiment(budget="full", preset=preset, config=changes).recipe.steps == steps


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
    [
        {"steps": 0},
        {"steps": 1.5},
        {"head": "diffusion"},
        {"width": 30},
        {"chunk": 2, "execute": 3},
        {"dropout": np.nan},
    ],
)
def test_bad_configs_are_refused_by_name(changes):
    with pytest.raises(dt.DtkitError, match=next(iter(changes))):
        dt.Config(**changes)


def test_a_temperature_of_1_samples_by_episode_and_0_does_not(policy):
    def actions(episodes, **options):
        return [each.actions for each in dt.evaluate(policy, episodes=episodes, horizon=8, **options).episodes]

    if not hasattr(policy.model.head, "sample"):
        with pytest.raises(dt.DtkitError, match="cannot sample"):
            actions(1, temperature=1)
        return
    (alone,), (in_a_batch, *_) = actions(1, temperature=1), actions(3, temperature=1)
    np.testing.assert_allclose(alone, in_a_batch, atol=1e-3)
    assert not np.allclose(alone, actions(1)[0], atol=1e-2)
    np.testing.assert_array_equal(actions(1, temperature=0), actions(1))


def test_a_mixture_samples_its_own_distribution():
    torch.manual_seed(0)
    head, hidden = Mixture(small(chunk=1), 1, 3), 5 * torch.randn(16).expand(20_000, -1)
    log_weight, mean, log_deviation = (part[0].flatten() for part in head(hidden))
    mixture = MixtureSameFamily(Categorical(logits=log_weight), Normal(mean, log_deviation.exp()))
    quantiles = mixture.cdf(head.sample(hidden, torch.randn(20_000, head.noise_size), 1).flatten())
    torch.testing.assert_close(quantiles.sort().values, torch.linspace(0, 1, 20_000), atol=0.02, rtol=0)


def test_a_flow_learns_both_modes_and_not_their_mean():
    torch.manual_seed(0)
    head, hidden = Flow(small(chunk=1), 1), torch.zeros(256, 16)
    optimiser = torch.optim.Adam(head.parameters(), 3e-3)
    for _ in range(300):
        optimiser.zero_grad()
        head.loss(hidden, torch.randn(256, 1, 1).sign(), torch.ones(256, 1)).mean().backward()
        optimiser.step()
    samples = head.sample(hidden, torch.randn(256, 1), 1)
    assert (samples.abs() > 0.7).float().mean() > 0.8 and 0.3 < (samples > 0).float().mean() < 0.7


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(1, 3), st.integers(1, 4))
def test_a_batch_offers_what_each_chunk_led_to(lengths, context, chunk):
    seen = [100.0 * index + np.arange(length + 1) for index, length in enumerate(lengths)]
    ends = [index % 2 == 0 for index in range(len(lengths))]
    data = dt.Dataset.from_arrays(seen, [each[1:] for each in seen], [each[1:] for each in seen], terminated=ends)
    steps = Buffer(data, np.ones(len(data)), problem_of(data), CPU)
    batch = steps.with_outcomes(steps.batch(steps.sample(16), context, chunk))
    outcomes = batch.rewards, batch.next_window.observation, batch.terminated, batch.truncated
    for now, *found in zip(*(part.flatten().tolist() for part in (batch.window.observation, *outcomes)), strict=True):
        index, step = divmod(int(now), 100)
        later = seen[index][step + 1 :][:chunk]
        is_end = later[-1] == seen[index][-1]
        assert found == [later.sum(), later[-1], is_end and ends[index], is_end and not ends[index]]


def test_a_step_and_an_act_each_cross_few_files(toy):
    def crossed(call):
        files = set()
        sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
        call()
        sys.setprofile(None)
        return {path.stem for path in files if path.is_relative_to(Path(dt.__file__).parent)}

    policy = dt.train(toy, small(steps=1), device="cpu")
    optimiser = Optimiser(policy.model, prepare(toy, policy.model, CPU)[0])
    assert crossed(optimiser._step) == {"optimiser", "batches", "inputs", "conditions", "model", "heads"}
    policy.reset()
    acting = crossed(lambda: [policy.act([0, 0, 0]) for _ in range(2)])
    assert acting == {"policy", "readings", "limits", "task", "rewards", "inputs", "conditions", "model", "heads"}
