"""Keeping many runs apart, taking one further, and taking one elsewhere."""

import json

import numpy as np
import pytest
import reach
import torch
from helpers import small

import dtkit as dt
from dtkit.practice.correction import PractisedPolicy
from dtkit.run.monitoring import Monitoring


@pytest.fixture(scope="module")
def data():
    return dt.collect(reach.make, reach.operator, 20)


def test_the_table_has_what_differs_and_the_scores(data, tmp_path):
    result = dt.evaluate(dt.train(data, small(), tmp_path / "a"), episodes=4)
    dt.train(data, small(context=2), tmp_path / "more" / "b")
    (tmp_path / "c").mkdir()
    (tmp_path / "c" / "run.json").write_text("{")
    table = dt.runs(tmp_path)
    assert list(table) == ["context", "step", "loss", "success", "return", "episodes", "error"]
    assert table.loc["a", "return"] == result.mean_return and np.isnan(table.loc["more/b", "return"])
    assert "not a readable run" in table.error["c"]
    dt.train(data, small(steps=30), tmp_path / "a")
    assert "return" not in dt.runs(tmp_path)  # they were another checkpoint's


def test_a_finished_run_goes_further_and_keeps_its_old_end(data, tmp_path):
    first = dt.train(data, small(), tmp_path)
    further = dt.train(data, small(steps=200), tmp_path)
    assert further.log[: len(first.log)] == first.log and further.log[-1]["loss"] < first.log[-1]["loss"]
    assert dt.load_policy(tmp_path).step == dt.load_policy(tmp_path).config.steps == 200
    torch.testing.assert_close(dt.load_policy(tmp_path, checkpoint=20).model.state_dict(), first.model.state_dict())
    again = dt.train(data, small(), tmp_path)  # as when a script that goes further is run twice
    assert (again.fingerprint, dt.load_policy(tmp_path).step) == (first.fingerprint, 200)
    for config in (small(steps=100), small(steps=300, width=8)):
        with pytest.raises(dt.DtkitError, match="different run"):
            dt.train(data, config, tmp_path)


def test_the_best_checkpoint_is_kept_and_scored_on_other_starts(data, tmp_path, monkeypatch):
    scores, starts = iter([1, 9, 5, 7]), []
    monkeypatch.setattr(
        Monitoring,
        "scores",
        lambda _, policy, purpose, workers: starts.append((policy.step, purpose)) or {"return": next(scores)},
    )
    last = dt.train(data, small(steps=30), tmp_path, evaluations=3)
    best = dt.load_policy(tmp_path, checkpoint="best")
    assert (last.step, best.step, starts[-1]) == (30, 20, (20, "comparison"))
    assert not torch.equal(best.model.norm.weight, last.model.norm.weight)
    assert dt.runs(tmp_path).loc[".", ["return", "best step", "best return"]].tolist() == [5, 20, 7]


@pytest.mark.slow
def test_tensorboard_gets_the_log(data, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    log = dt.train(data, small(), tmp_path, tensorboard=True).metrics
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [(each.step, each.value) for each in events] == [
        (row.step, pytest.approx(row.loss)) for row in log.itertuples()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "history", "camera", "choices", "practised"])
def test_onnx_acts_as_the_policy_does(kind, lift, data, tmp_path):
    import onnxruntime

    data, config = {
        "plain": lambda: (lift, small(use_offsets=False)),
        "history": lambda: (data, small(context=3, use_action=True, head="gmm", temperature=1, chunk=1)),
        "camera": lambda: (dt.collect(reach.make_seen, reach.operator, 2), small(steps=2)),
        "choices": lambda: (dt.collect("CartPole-v1", lambda seen: int(seen[2] > 0), 4), small()),
        "practised": lambda: (data, small(chunk=2)),
    }[kind]()
    policy = dt.train(data, config)
    if kind == "practised":
        default, policy = policy.default_target, PractisedPolicy.around(policy)
        correction = policy.correction
        correction.begin(0.3, default - 5, default)
        correction.calibrate(default + np.arange(-6, 3)[:, None])
        correction.network[-1].reset_parameters()
    path = policy.export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["keys"]) == list(policy.keys)
    assert b"site-packages" not in path.read_bytes()

    rollouts = dt.evaluate(policy, episodes=1, horizon=12).episodes
    episode, config = rollouts[0], policy.config
    rng = np.random.default_rng([episode.seed, 2])
    env = dt.make_env(policy.spec)
    for step in range(0, 1 if kind == "camera" else len(episode), config.execute):
        steps = (max(0, step - config.context + 1) + np.arange(config.context)).clip(max=step)
        inputs = {
            "observations": episode.observations[steps],
            "return_to_go": (policy.default_target - np.append(0, episode.rewards.cumsum()))[steps].astype("float32"),
            "steps": steps,
        }
        if kind == "history":
            inputs["previous_actions"] = episode.actions[steps - 1] * (steps > 0)[:, None]
            inputs["noise"] = rng.standard_normal(session.get_inputs()[-1].shape[1], np.float32)
        if kind == "practised":
            inputs["target"] = np.array(policy.default_target, "float32")
        if kind == "camera":
            inputs["pictures"] = env.reset(seed=episode.seed)[0]["top"][None, None]
        ((actions,),) = session.run(None, {name: value[None] for name, value in inputs.items()})
        taken = episode.actions[step : step + config.execute]
        np.testing.assert_allclose(actions[: len(taken)], taken, atol=1e-3)


@pytest.mark.slow
def test_onnx_follows_a_hands_goals_as_act_does(tmp_path):
    import onnxruntime

    policy = dt.train(dt.load("square-mixed", scale=0.003), small())
    session = onnxruntime.InferenceSession(policy.export(tmp_path / "policy.onnx"))
    target = policy.target_range[0] - 20
    episodes = dt.evaluate(policy, target, 3, horizon=12).episodes
    for step in range(12):
        ahead = step % policy.config.execute
        now = np.array([episode.observations[step] for episode in episodes])
        if ahead == 0:
            left = [[target - float(episode.rewards[:step].sum())] for episode in episodes]
            inputs = {"observations": now[:, None], "return_to_go": left, "steps": [[step]] * 3}
        (actions,) = session.run(None, inputs | ({"ahead": np.full(3, ahead), "now": now} if ahead else {}))
        np.testing.assert_allclose(actions[:, 0], [episode.actions[step] for episode in episodes], atol=1e-3)


@pytest.mark.slow
def test_onnx_mends_robosuites_late_pose_as_act_does(tmp_path):
    import onnxruntime

    data = dt.load("can-mixed", scale=0.001)
    policy = dt.train(data, small(execute=1))
    late = data[0].observations[20].copy()
    late[9:16] = 0  # as at a reset
    session = onnxruntime.InferenceSession(policy.export(tmp_path / "policy.onnx"))
    (actions,) = session.run(None, {"observations": [[late]], "return_to_go": [[400.0]], "steps": [[0]]})
    for observation in (late, data[0].observations[20]):
        policy.reset(400)
        np.testing.assert_allclose(actions[0, 0], policy.act(observation), atol=1e-4)
