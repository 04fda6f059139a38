import dataclasses
import functools
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import small, snapshot, wait_for
from torch import nn

import dtkit as dt
from dtkit import training
from dtkit.run import preparing
from dtkit.study import parallel

on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def weights(policy):
    return policy.model.state_dict()


def assert_equal_weights(one, other):
    torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=0)


def first_action(policy, target):
    policy.reset(target)
    return policy.act([0.8, 0, 0])


def test_the_target_chooses_the_behaviour(toy):
    policy = dt.load_policy(dt.train(toy, small(steps=400, width=32, batch=64, chunk=1)).run)
    assert first_action(policy, 1) == pytest.approx([0.8, 0.4], abs=0.15)
    assert first_action(policy, -1) == pytest.approx([-0.8, -0.4], abs=0.15)
    assert policy.metrics.held_out_loss.iloc[-1] < policy.metrics.held_out_loss.iloc[0] / 4


def test_the_original_preset_learns_cartpole_from_collected_data():
    rng = np.random.default_rng(0)
    good = dt.collect("CartPole-v1", lambda s: int(s @ [0.1, 0.3, 3, 1] > 0), 8, horizon=150, quality="good")
    data = good + dt.collect("CartPole-v1", lambda s: rng.integers(2), 60, seed=1, quality="random")
    changes = {"context": 3, "layers": 1, "width": 32, "learning_rate": 3e-3, "dropout": 0, "steps": 700}
    policy = dt.train(data, dt.Config.preset("original", **changes))
    high, low = (dt.evaluate(policy, target, episodes=10, horizon=150).mean_return for target in (150, 15))
    assert high > 120 and low < 70


def mlp(config, actions):
    return nn.Sequential(nn.Linear(config.width, config.width), nn.Tanh())


def linear_head(config, actions):
    return dt.Regression(nn.Linear(config.width, config.chunk * actions), actions)


@pytest.mark.parametrize("own", [mlp, linear_head, nn.Linear(16, 16)])
def test_ones_own_model_is_stored_by_name(lift, own, tmp_path):
    trained = dt.train(lift, small(), tmp_path, model=own)
    with pytest.raises(dt.DtkitError, match="model="):
        dt.load_policy(tmp_path)
    scores = [
        dt.evaluate(each, episodes=1, horizon=3).returns for each in (trained, dt.load_policy(tmp_path, model=own))
    ]
    assert scores[0] == scores[1]


def test_ones_own_reward_is_stored_by_name_and_scores_rollouts(lift, tmp_path):
    def counting(dense, success, step, observation, action):
        return step

    dt.train(dt.relabel(lift, counting), small(), tmp_path)
    with pytest.raises(dt.DtkitError, match="reward=counting"):
        dt.load_policy(tmp_path)
    assert dt.evaluate(dt.load_policy(tmp_path, reward=counting), episodes=1, horizon=4).returns == [10]


def test_a_run_is_known_by_its_evaluations(lift, tmp_path):
    train = functools.partial(dt.train, lift, small(), evaluation_episodes=1, horizon=2)
    assert [train(evaluations=count).metrics["return"].count() for count in (1, 3)] == [1, 3]
    train(tmp_path, evaluations=1)
    assert train(tmp_path).metrics["return"].count() == 1
    with pytest.raises(dt.DtkitError, match="monitoring was"):
        train(tmp_path, evaluations=3)


def test_a_finished_run_is_only_read_and_anyone_may_read_it(toy, tmp_path, monkeypatch):
    first = dt.train(toy, small(), tmp_path)
    monkeypatch.setattr("dtkit.run.folder.sole_writer", None)
    assert_equal_weights(dt.train(toy, small(), tmp_path), first)
    (tmp_path / "plain").touch()
    assert len({path.stat().st_mode for path in tmp_path.glob("[!.]*")}) == 1


@pytest.mark.parametrize("successes", [1, 2, 4, 5])
def test_the_default_target_is_a_successes_return_however_rare(successes):
    rows = np.ones((400, 3, 1))
    data = dt.Dataset.from_arrays(rows, rows, rows[..., 0], success=np.arange(400) < successes)
    assert dt.train(dt.relabel(data, dt.SuccessBonus(500)), small(steps=1)).default_target == 500


def test_fine_tuning_without_a_config_takes_the_first_runs(toy):
    first = dt.train(toy, small(head="gaussian", context=2))
    assert dt.train(toy[:9], init=first.run).config == first.config


def test_fine_tuning_starts_from_the_other_run(toy):
    first = dt.train(toy, small())
    tuned = dt.train(toy[:9], small(seed=5, learning_rate=1e-9), init=first.run)
    torch.testing.assert_close([*tuned.model.parameters()], [*first.model.parameters()])
    assert torch.equal(tuned.model.inputs.observation.centre, first.model.inputs.observation.centre)
    with pytest.raises(dt.DtkitError, match="do not fit"):
        dt.train(toy, small(width=32), init=first.run)


def test_fine_tuning_follows_wider_actions_higher_returns_and_shorter_episodes(toy):
    parts = [(each.observations, 10 * each.actions, 100 * each.rewards) for each in toy if len(each) < 12]
    config = small(steps=400, width=32, batch=64, chunk=1, tokens="separate", head="gaussian")
    first = dt.train(toy, dataclasses.replace(config, steps=20))
    tuned = dt.train(dt.Dataset.from_arrays(*zip(*parts, strict=True)), config, init=first)
    assert first_action(tuned, 100)[0] > 5 and first_action(tuned, -100)[0] < -5


def test_an_own_model_that_cannot_work_claims_no_folder_and_an_edited_one_is_not_reused(toy, tmp_path):
    with pytest.raises(dt.DtkitError, match="does not fit"):
        dt.train(toy, small(), tmp_path, model=nn.Linear(8, 8))

    def mine(config, actions):
        return nn.Linear(16, 16)

    dt.train(toy, small(), tmp_path, model=mine)

    def mine(config, actions):
        return nn.Linear(16, 16).requires_grad_(False)

    with pytest.raises(dt.DtkitError, match="different run"):
        dt.train(toy, small(), tmp_path, model=mine)


def test_an_arm_is_never_steered_by_its_dense_return_unasked(lift, toy):
    rules = [dt.train(data, small(steps=1)).rule for data in (lift, dt.relabel(lift, dt.Dense()), toy)]
    assert rules == [dt.SuccessBonus(500), dt.Dense(), dt.Dense()]


def test_a_target_out_of_reach_acts_like_the_best_reachable_one():
    """From the state at 1 the data never earns more than 2, though elsewhere it earns 10 by another action."""
    rows = [(state, state + bonus) for state in (1.0, 9.0) for bonus in np.linspace(0, 1, 20)]
    arrays = [[[[state]] for state, _ in rows], [[[won - state]] for state, won in rows], [[won] for _, won in rows]]
    policy = dt.train(dt.Dataset.from_arrays(*arrays, success=[True] * 40), small(steps=300, holdout=0, chunk=1))
    actions = [(policy.reset(target), policy.act([1.0]))[1] for target in (1, 6, 8)]
    assert actions[0] < actions[1] == actions[2]


def test_an_interrupted_run_is_usable_and_resumes_to_the_same_weights(toy, tmp_path, monkeypatch):
    def interrupt(policy):
        if policy.step == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr("dtkit.training.SECONDS_BETWEEN_CHECKPOINTS", -1)
    config = small(dropout=0.1, context=2)
    with pytest.raises(KeyboardInterrupt):
        dt.train(toy, config, tmp_path / "broken", on_log=interrupt, device="cpu")
    assert dt.load_policy(tmp_path / "broken").step == 7
    resumed, whole = (dt.train(toy, config, tmp_path / name, device="cpu") for name in ("broken", "whole"))
    assert_equal_weights(resumed, whole)
    assert resumed.metrics.loss.equals(whole.metrics.loss)


def test_a_live_run_is_locked_and_a_killed_one_resumes(toy, tmp_path):
    config, run = small(steps=100), tmp_path / "killed"
    script = f"""
import sys, time, torch, dtkit as dt
torch.set_num_threads(1)
stall = lambda policy: policy.step == 50 and (print(flush=True), time.sleep(600))
dt.train(dt.load(sys.argv[1]), dt.{config!r}, sys.argv[2], device="cpu", on_log=stall)
"""
    with subprocess.Popen([sys.executable, "-c", script, toy.save(tmp_path / "toy.hdf5"), run], stdout=-1) as process:
        try:
            wait_for(process.stdout.readline)
            with pytest.raises(dt.DtkitError, match="Another process"):
                dt.train(toy, config, run, device="cpu")
        finally:
            process.kill()
    assert 0 < dt.load_policy(run).step <= 50
    assert_equal_weights(dt.train(toy, config, run, device="cpu"), dt.train(toy, config, device="cpu"))


def test_a_folder_with_anything_else_in_it_is_left_alone(toy, tmp_path):
    dt.train(toy, small(), tmp_path / "run")
    before = snapshot(tmp_path)
    for data, config, folder, cause in [
        (toy, small(seed=1), "run", "seed was 0, now 1"),
        (toy[1:], small(), "run", "data was"),
        (dt.relabel(toy, dt.SuccessBonus(3)), small(), "run", "reward was"),
        (toy, small(), ".", "not a run"),
    ]:
        with pytest.raises(dt.DtkitError, match=cause):
            dt.train(data, config, tmp_path / folder)
    assert {path: snapshot(tmp_path)[path] for path in before} == before


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(toy, tmp_path):
    with pytest.raises(dt.DtkitError, match="stopped being finite"):
        dt.train(toy, small(learning_rate=1e15), tmp_path)
    assert all(tensor.isfinite().all() for tensor in dt.load_policy(tmp_path).model.parameters())


def test_newer_and_damaged_runs_are_refused(toy, tmp_path):
    dt.train(toy, small(), tmp_path)
    assert {path.suffix for path in tmp_path.glob("[!.]*")} == {".json", ".safetensors", ".csv"}
    (tmp_path / "checkpoint.safetensors").write_bytes(b"\x80\x04pickle")
    with pytest.raises(dt.DtkitError, match="no readable checkpoint"):
        dt.load_policy(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(dt.DtkitError, match="Upgrade"):
        dt.load_policy(tmp_path)


def test_training_leaves_the_callers_randomness_alone(toy):
    before = torch.get_rng_state()
    dt.train(toy, small(seed=9))
    assert torch.equal(torch.get_rng_state(), before)


def losses(data, config, device, **settings):
    torch.manual_seed(0)
    model = training.DecisionTransformer(config, preparing.problem_of(data))
    optimiser = training.Optimiser(model, preparing.prepare(data, model, torch.zeros(0, device=device).device)[0])
    vars(optimiser).update(settings)
    totals = [(optimiser.step(step), float(optimiser.total))[1] for step in range(config.steps)]
    return np.diff([0, *totals]).reshape(10, -1).mean(1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=on_gpu)])
def test_the_bf16_loss_curve_follows_float32_eager(lift, device):
    config = dataclasses.replace(dt.Config.preset("paper-small", steps=100, width=32, batch=64), dropout=0)
    fast, plain = losses(lift, config, device, bf16=True), losses(lift, config, device, bf16=False, graphed=False)
    assert plain[-1] < plain[0]
    np.testing.assert_allclose(fast, plain, atol=0.05 * np.ptp(plain))


@on_gpu
def test_a_graphed_step_never_waits_for_the_device(lift):
    model = training.DecisionTransformer(preparing.settle(small(), lift), preparing.problem_of(lift))
    optimiser = training.Optimiser(model, preparing.prepare(lift, model, torch.device("cuda", 0))[0])
    optimiser.step(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        optimiser.step(1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert optimiser.graph is not None and optimiser.total.isfinite()


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU trains them in turn")
def test_training_side_by_side_gives_each_config_its_own_policy(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    configs = [small(steps=5, seed=seed) for seed in (7, 8)]
    for config, policy in zip(configs, parallel.train_each(toy, configs), strict=True):
        assert_equal_weights(policy, dt.train(toy, config, tmp_path / str(config.seed)))
