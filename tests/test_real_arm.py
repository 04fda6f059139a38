"""Recordings with no simulator: reviewing them, judging a policy offline, and driving a robot with it."""

import json
import os
import sys
import tomllib
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from helpers import python, small, write_lerobot

import dtkit as dt
from dtkit import show
from dtkit.run.preparing import problem_of
from dtkit.show.report import SHIPPED, report

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
from check_review import DAMAGES, WORDS, auroc, damaged

JOINTS = ["pan.pos", "lift.pos", "grip.pos"]
COLUMNS = {
    "observation": dict.fromkeys(JOINTS, "position"),
    "action": {name: ("target", 1, name) for name in JOINTS},
}


def recording(rng, reach=1.0):
    """An arm in degrees that follows its commands, along one path at a pace of its own."""
    along = np.linspace(0, reach, rng.integers(60, 120))[:, None]
    commands = np.hstack([80 * along, 40 * np.sin(3 * along), 20 * np.cos(5 * along)]) + rng.normal(0, 1, 3)
    return np.vstack([commands[:1], commands[:-1]]) + rng.normal(0, 0.02, commands.shape), commands


def arm(pairs):
    return dt.Dataset.from_arrays(*zip(*pairs, strict=True), columns=COLUMNS)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    return arm([recording(rng) for _ in range(40)])


@pytest.fixture(scope="module")
def policy(data):
    return dt.train(dt.relabel(data, dt.Progress()), small(steps=600, width=32, batch=64))


def follow(policy, steps, **options):
    """The commands to an arm that reaches each of them."""
    policy.reset(seed=0, **options)
    commands = [np.array([0.0, 0.0, 20.0])]
    for _ in range(steps):
        commands.append(policy.act(commands[-1]))
    return np.array(commands)


def test_review_puts_each_kind_of_damage_first_and_names_it(data):
    rng = np.random.default_rng(3)
    pairs = [(each.observations, each.actions) for each in data]
    pairs[:5] = [damaged(*pair, kind, rng) for pair, kind in zip(pairs, DAMAGES, strict=False)]
    review = dt.review(arm(pairs))
    assert set(review.doubt.nlargest(5).index) == set(range(5)) and not review.reasons[5:].any()
    for kind, reasons in zip(DAMAGES, review.reasons, strict=False):
        assert WORDS[kind] in reasons
    assert np.abs(review.progress[9] - np.linspace(0, 1, len(data[9]))).max() < 0.2


@pytest.mark.parametrize("camera", [False, True])
def test_review_tells_failures_from_a_few_labels(camera, tmp_path):
    rng, truth = np.random.default_rng(2), np.arange(30) % 2 == 0
    pairs = [recording(rng, 1 if won else rng.uniform(0.4, 0.8)) for won in truth]
    if camera:  # a bar that grows with the first joint
        bars = [255 * np.uint8(np.arange(32) < seen[:, :1, None] / 3).repeat(32, 1) for seen, _ in pairs]
        pairs = [({"top": bar}, commands) for bar, (_, commands) in zip(bars, pairs, strict=True)]
    rows = [f"{place},{'success' if truth[place] else 'failure'},," for place in range(10)]
    (tmp_path / "labels.csv").write_text("\n".join(["episode,label,start,stop", *rows]))
    chance = dt.review(dt.Dataset.from_arrays(*zip(*pairs, strict=True)).with_labels(tmp_path / "labels.csv")).chance
    assert auroc(chance.to_numpy()[10:], truth[10:]) > 0.95 and ((chance > 0.5) == truth).mean() > 0.85


@pytest.mark.parametrize("lengths", [[1], [1, 1], [2, 30, 1]])
def test_review_takes_data_that_is_too_small_to_learn_from(lengths):
    review = dt.review(dt.Dataset.from_arrays([np.ones((n, 2)) for n in lengths], [np.zeros(n, int) for n in lengths]))
    assert list(map(len, review.progress)) == lengths and np.isfinite(review[["chance", "doubt"]]).all(axis=None)


def test_progress_gives_data_with_no_rewards_a_slider(data, policy, lift):
    paid = dt.relabel(data, dt.Progress())
    assert np.corrcoef(paid.returns, list(map(len, data)))[0, 1] < -0.9
    assert dt.relabel(paid, dt.Dense()).fingerprint == dt.relabel(data, dt.Dense()).fingerprint
    slow, fast = (follow(policy, 40, target=target)[-1, 0] for target in policy.targets(2))
    assert fast > 1.2 * slow > 0
    with pytest.raises(dt.DtkitError, match="no rewards and no simulator"):
        dt.relabel(lift, dt.Progress())


def test_giving_up_early_earns_less_than_finishing(data):
    rng = np.random.default_rng(0)
    halves = [(seen[: len(seen) // 2], done[: len(seen) // 2]) for seen, done in (recording(rng) for _ in range(3))]
    returns = dt.relabel(arm(halves) + data, dt.Progress()).returns
    assert returns[:3].max() < returns[3:].min()


def test_a_target_changes_in_mid_episode(policy):
    slow, fast = policy.targets(2)

    def reached(later):
        command = follow(policy, 16, target=slow)[-1]
        for _ in range(24):
            command = policy.act(command, target=later)
        return command[0]

    assert reached(None) == reached(slow) < 0.9 * reached(fast)


def test_offline_scores_use_unseen_episodes_and_rank_an_untrained_policy_last(data, policy):
    result = dt.evaluate_offline(policy, data)
    assert (result.episodes, result.is_held_out, list(result.table().index)) == (2, True, JOINTS)
    assert (result.table().ratio < 1).all() and result.by_target().motion.is_monotonic_increasing
    untrained = dt.train(dt.relabel(data, dt.Progress()), small(steps=1))
    assert dt.evaluate_offline(untrained, data).score < result.score < 1
    seen = data.filter(lambda episode: episode.digest in policy.record["trained_on"])[:3]
    assert "may have been trained on" in repr(dt.evaluate_offline(policy, seen))


def test_act_takes_and_gives_named_joints_in_any_order(policy):
    expected = follow(policy, 1)[-1]
    policy.reset(seed=0)
    action = policy.act({"grip.pos": 20.0, "battery": 12.0, "lift.pos": 0.0, "pan.pos": 0.0})
    assert dict(action) == dict(zip(JOINTS, expected, strict=True)) and np.array_equal(action, expected)
    with pytest.raises(dt.DtkitError, match=r"lacks lift\.pos"):
        policy.act({"grip.pos": 20.0, "pan.pos": 0.0})


def test_commands_can_be_declared_targets_by_their_names(tmp_path, toy):
    folder = write_lerobot(tmp_path / "arm", "v2.1", names=["elbow", "wrist"])
    assert problem_of(dt.load(folder)).tracked == ()
    assert problem_of(dt.load([folder, folder], columns="joint targets")).tracked == (0, 1)
    with pytest.raises(dt.DtkitError, match="each command's name"):
        dt.load(toy.save(tmp_path / "toy.hdf5"), columns="joint targets")


def test_an_effort_is_never_taken_for_the_position_of_its_name(tmp_path):
    joints = {"elbow": 1, "wrist": 1}
    seen = {"observation.effort": np.ones((5, 2)), "observation.state": np.zeros((5, 2))}
    columns = {"observation": dict.fromkeys(seen, joints), "action": joints}
    path = dt.Dataset.from_arrays([seen], [np.zeros((5, 2))], columns=columns).save(tmp_path / "arm.hdf5")
    policy = dt.train(dt.load(path, columns="joint targets"), small(steps=1))
    assert policy.model.problem.tracked == (2, 3) and len(policy.spec.names(4)) == 4
    policy.reset()
    with pytest.raises(dt.DtkitError, match="lacks observation"):
        policy.act({"elbow": 0, "wrist": 0})


def test_raw_ticks_are_refused_before_anything_moves(policy):
    expected = follow(policy, 2)
    policy.reset(seed=0)
    for reading, command in pairwise(expected):
        with pytest.raises(dt.DtkitError, match=r"lift\.pos reads 2048.*calibration"):
            policy.act([0, 2048, 20])
        assert np.array_equal(policy.act(reading), command)


def test_chunks_join_without_a_jump_and_stay_sane_long_after_the_data_ends(data):
    rough = dt.train(dt.relabel(data, dt.Progress()), small(steps=30))
    commands, recorded = follow(rough, 5 * rough.horizon), np.concatenate([each.actions for each in data])
    limit = np.percentile(np.concatenate([np.abs(np.diff(each.actions, axis=0)) for each in data]), 99, axis=0)
    joins = np.abs(np.diff(commands, axis=0))[np.arange(5 * rough.horizon) % rough.horizon % rough.config.execute == 0]
    assert (joins <= limit).all()
    assert (recorded.min(0) - 1e-3 <= commands).all() and (commands <= recorded.max(0) + 1e-3).all()


def test_an_export_acts_alike_with_none_of_the_simulators(policy, tmp_path):
    folder = policy.export(tmp_path / "robot", format="lerobot")
    assert json.loads((folder / "config.json").read_text())["action_feature_names"] == JOINTS
    assert "robosuite" not in str(tomllib.loads((folder / "pyproject.toml").read_text()))
    script = """
import sys, numpy as np
sys.modules.update(dict.fromkeys(["robosuite", "mujoco", "numba", "h5py", "scipy", "pandas", "IPython", "yaml"]))
import dtkit
policy, command = dtkit.load_policy("run"), np.array([0.0, 0.0, 20.0])
policy.reset(seed=0)
for _ in range(20):
    command = policy.act(command)
print(dtkit.__file__, *command)
"""
    done = python("-c", script, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)})
    assert done.stdout.startswith(str(folder)), done.stderr
    np.testing.assert_allclose(np.array(done.stdout.split()[-3:], float), follow(policy, 20)[-1], atol=1e-3)
    policy.export(folder, format="lerobot")
    with pytest.raises(dt.DtkitError, match="not an export"):
        policy.export(tmp_path, format="lerobot")


def test_a_notebooks_reward_follows_the_labels(tmp_path):
    folder, path = write_lerobot(tmp_path / "arm", "v2.1"), tmp_path / "arm-labels.csv"
    rows = "episode,label,start,stop\n0,success,,\n1,failure,,\n"
    assert show.Experiment(folder).data.rule == dt.Progress() and show.Experiment(folder).labels_file == path
    path.write_text(rows)
    assert [each.name for each in show.Experiment(folder).data] == ["episode_0", "episode_2"]
    path.write_text(rows + "2,success,,\n")
    assert show.Experiment(folder).data.returns.tolist() == [10, 0, 11]
    assert show.Experiment(folder, bonus=900).data.rule == dt.SuccessBonus(900)
    with pytest.raises(dt.DtkitError, match="no labels in"):
        assert show.Experiment(folder, labels=tmp_path / "mistyped.csv").data


@pytest.mark.slow
def test_every_notebook_runs_to_its_end_without_a_simulator(tmp_path):
    folder = write_lerobot(tmp_path / "arm", "v3.0", (9, 12, 10), ["<b>pan</b>.pos", "lift.pos"])
    (tmp_path / "arm-labels.csv").write_text("episode,label,start,stop\n0,success,7,\n")
    given = {"dataset": str(folder), "keys": ["observation.images.top", "observation.state"], "budget": "tiny"}
    report(sorted(SHIPPED.glob("0*.ipynb")), given, tmp_path, "arm")
    page = (tmp_path / "arm.html").read_text()
    assert "offline score" in page and "Practice needs a simulator" in page and "<b>pan" not in page
