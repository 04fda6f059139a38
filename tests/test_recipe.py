"""The default recipe: what it measures, what it settles, and that it learns."""

from dataclasses import asdict
from itertools import count

import numpy as np
import pytest
import torch
from helpers import chase, small

import dtkit as dt
from dtkit.data.dataset import with_reward
from dtkit.demos.arms import STYLES, operate
from dtkit.demos.operators import LiftOperator
from dtkit.method.batches import Buffer
from dtkit.method.optimiser import Optimiser
from dtkit.run import preparing
from dtkit.run.monitoring import held_out_loss
from dtkit.run.preparing import problem_of


@pytest.fixture(scope="module")
def pusht():
    return with_reward(dt.collect("pusht", lambda seen: chase(seen, 15), 40, horizon=100))


@pytest.fixture(scope="module")
def lifting(lift):
    scripted = [operate(LiftOperator, quality, range(20 * n, 20 * n + 20)) for n, quality in enumerate(STYLES)]
    return dt.train(sum((dt.Dataset(each, lift.spec) for each in scripted), lift), dt.Config(steps=1500))


def test_the_default_learns_lift_and_a_higher_target_is_never_slower(lifting):
    targets = [*lifting.targets(2), 600]
    slow, fast, beyond = dt.sweep(lifting, 10, targets=targets, horizon=150).to_dict("records")
    assert min(slow["success"], fast["success"], beyond["success"]) >= 0.7
    assert slow["median_steps"] > 1.5 * fast["median_steps"]
    assert beyond["median_steps"] <= fast["median_steps"]


def test_the_target_steers_with_no_reward(lifting):
    def steps(target, is_paid, seed):
        observation, reward = env.reset(seed=seed)[0], 0
        lifting.reset(target)
        for step in count(1):
            action = lifting.act(observation, reward) if is_paid else lifting.act(observation)
            observation, reward, *done, _ = env.step(action)
            if any(done):
                return step

    with dt.make_env("lift", horizon=150) as env:
        medians = [
            [np.median([steps(target, is_paid, seed) for seed in range(5)]) for is_paid in (True, False)]
            for target in lifting.targets(2)
        ]
    (slow, unpaid_slow), (fast, unpaid_fast) = medians
    assert slow > 1.5 * fast
    assert (unpaid_slow, unpaid_fast) == pytest.approx((slow, fast), rel=0.1)


def test_shaky_actions_without_a_goal_are_taken_one_at_a_time():
    config = preparing.settle(dt.Config(), dt.load("hopper-mixed", scale=0.006))
    assert (config.head, config.chunk, config.time_warp) == ("mse", 1, False)


@pytest.mark.parametrize(("rule", "warped"), [(dt.SuccessBonus(), True), (dt.Sparse(), False), (dt.Dense(), False)])
def test_time_is_warped_only_where_the_return_rewards_speed(lift, rule, warped):
    assert preparing.settle(dt.Config(), dt.relabel(lift, rule)).time_warp == warped


@pytest.mark.parametrize("change", [{"use_return": False}, {"context": 10}, {"head": "gmm"}, {"episodes": "best"}])
def test_a_change_changes_one_thing(lift, change):
    data = with_reward(lift)
    assert asdict(preparing.settle(dt.Config(**change), data)) == asdict(preparing.settle(dt.Config(), data)) | change


def test_the_held_out_loss_is_the_training_loss_without_the_rule_for_rollouts(lift):
    data = with_reward(lift)
    policy = dt.train(data, small(steps=50, batch=256, learning_rate=1e-9))
    seen, _ = preparing.prepare(data, policy.model, torch.device("cpu"))
    loss = held_out_loss(policy.model, seen)
    assert loss == pytest.approx(policy.metrics.loss.mean(), rel=0.1)
    with torch.no_grad():
        policy.model.condition.quantiles[-1].bias[::2] -= 100  # the outer ones, between which a rollout is held
    assert held_out_loss(policy.model, seen) == loss


def test_weight_decay_spares_norms_and_biases(toy):
    model = dt.train(toy, small(steps=1)).model
    decayed, _ = Optimiser(
        model, Buffer(toy, np.ones(len(toy)), problem_of(toy), torch.device("cpu"))
    ).adamw.param_groups
    names = {name for name, each in model.named_parameters() if any(each is other for other in decayed["params"])}
    assert "backbone.0.value.weight" in names and not [name for name in names if "norm" in name or "bias" in name]
