"""Every task's rules hold alike in its data and in its rollouts."""

import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import arrays_of, chase, small, write_d4rl, write_demos, write_zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import dtkit as dt
from dtkit.demos.operators import CanOperator, LiftOperator, SquareOperator, Style
from dtkit.tasks.finding import TASKS, find_spec, restore_spec

OPERATORS = {operator.task.name: operator for operator in (LiftOperator, CanOperator, SquareOperator)}
EVERY = [*(name for name in TASKS if name != "tool_hang"), "CartPole-v1", "Staying-v0"]


def rollout(name, seed):
    """An arm does its task. The others act at random, or chase the block."""
    if name in OPERATORS:
        operator = OPERATORS[name](Style(speed=0.9, clearance=0.06, aim=0.001), np.random.default_rng(seed))
        return dt.collect(name, operator, 1, seed, horizon=200)
    space = dt.make_env(name).action_space
    space.seed(seed)
    return dt.collect(
        name,
        chase if name == "pusht" else lambda seen: space.sample(),
        1,
        seed,
        horizon=20 if name == "Staying-v0" else 60,
    )


def through_its_own_format(data, path):
    """Without the rewards, where the task rebuilds them."""
    (episode,) = data
    if data.task in OPERATORS:
        model = data.spec.task.model_file(episode.scene)
        demo = {"states": episode.states, "actions": episode.actions, "model_file": model}
        return dt.load(write_demos(path, [demo], data.spec.task.env))
    if data.task == "pusht":
        return dt.load(write_zarr(path.with_suffix(".zarr"), data), task="pusht")
    last = np.arange(len(episode)) == len(episode) - 1
    arrays = {"observations": episode.observations, "actions": episode.actions, "rewards": episode.rewards}
    arrays |= {"terminals": last & episode.terminated, "timeouts": last & episode.truncated}
    return dt.load(write_d4rl(path, **arrays), task=data.task)


def through_arrays(data, path):
    named = [{key: each.observations[:, part] for key, part in reversed(data.spec.slices.items())} for each in data]
    actions, rewards, success, terminated = arrays_of(data, "actions", "rewards", "successes", "terminated")
    return dt.Dataset.from_arrays(named, actions, rewards, success=success, terminated=terminated, task=data.task)


def through_a_saved_file(data, path):
    return dt.load(data.save(path, overwrite=True))


# Transport pays for success alone, so its arrays are rightly taken for sparse. test_two_arms.py replays it.
@pytest.mark.parametrize("name", [name for name in EVERY if name != "transport"])
@settings(max_examples=3)
@given(seed=st.integers(0, 10**6))
def test_a_rollout_replayed_as_data_is_the_same_episode(name, seed, tmp_path_factory):
    data = rollout(name, seed)
    wanted = dt.relabel(data, data.spec.default_rule)[0]
    for replay in (through_its_own_format, through_arrays, through_a_saved_file):
        replayed = replay(data, tmp_path_factory.mktemp("replay") / "data.hdf5")
        episode = dt.relabel(replayed, replayed.spec.default_rule)[0]
        assert (replayed.spec, replayed.keys) == (data.spec, data.keys)
        assert (len(episode), episode.terminated) == (len(wanted), wanted.terminated)
        np.testing.assert_allclose(episode.observations, wanted.observations, atol=1e-5)
        np.testing.assert_allclose(episode.rewards[:-1], wanted.rewards[:-1], atol=1e-5)
        assert episode.total == pytest.approx(wanted.total, abs=0.01)  # a last step may be simulated again


@pytest.mark.parametrize("name", [*EVERY, "tool_hang", "Door", "Hopper-v5", "custom"])
def test_a_stored_task_is_the_same_task(name):
    assert restore_spec(find_spec(name).describe()) == find_spec(name)


def test_nothing_outside_the_tasks_asks_which_task_it_has():
    package, names = Path(dt.__file__).parent, "|".join(TASKS)
    asking = re.compile(rf"""(==|!=| in) *[(\[{{]?["']({names})["']|["']({names})["'] *(:|==| in )""", re.I)
    files = [path for path in package.rglob("*.py") if "tasks" not in path.parts and path.parent.name != "formats"]
    assert asking.search('if task == "lift":') and len(files) > 30
    assert [path.name for path in files if asking.search(path.read_text())] == []


def lift_arrays(lift, rule):
    data = dt.relabel(lift.filter(success=True), rule)
    return dict(zip(("observations", "actions", "rewards"), arrays_of(data), strict=True), task="lift")


def test_rollouts_are_paid_in_the_reward_that_the_arrays_carry(lift):
    sparse, dense = (dt.Dataset.from_arrays(**lift_arrays(lift, rule)) for rule in (dt.Sparse(), dt.Dense()))
    assert all(each.success and each.terminated for each in (*sparse, *dense))
    policy = dt.load_policy(dt.train(sparse, small()).run)
    assert policy.default_target == 1 and dt.evaluate(policy, episodes=1, horizon=5).returns == [0]
    assert dt.train(dense, small(steps=1)).rule == dt.SuccessBonus(500)

    with pytest.raises(dt.DtkitError, match=r"Relabel both with Sparse"):
        sparse + dense
    both = dt.relabel(dense, dt.Sparse()) + dt.relabel(sparse, dt.Sparse())
    assert both.spec.sparse and set(dt.relabel(both, dt.Dense()).returns) == {1}


def test_ones_own_loop_pays_a_sparse_policy_nothing_before_success(lift):
    policy = dt.train(dt.Dataset.from_arrays(**lift_arrays(lift, dt.Sparse())), small())
    policy.reset(1)
    for observation in lift[0].observations[:3]:
        policy.act(observation, reward=0.3)
    assert policy._actor.return_to_go == [1]


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("rewards", lambda rows: 5 * rows, "neither the dense reward"),
        ("rewards", lambda rows: rows / 3, "neither the dense reward"),
        ("rewards", lambda rows: rows + 400 * (rows == 1), "neither the dense reward"),
        ("observations", lambda rows: np.roll(rows, 10, 1), "cannot be an observation"),
        ("observations", lambda rows: (rows - rows.mean(0)) / rows.std(0), "cannot be an observation"),
    ],
)
def test_arrays_that_cannot_be_the_tasks_are_refused(lift, part, change, cause):
    arrays = lift_arrays(lift, dt.Dense())
    with pytest.raises(dt.DtkitError, match=cause):
        dt.Dataset.from_arrays(**arrays | {part: [*map(change, arrays[part])]})


def test_absolute_poses_in_arrays_are_refused(lift):
    arrays = lift_arrays(lift, dt.Dense())
    with pytest.raises(dt.DtkitError, match="absolute poses"):
        dt.Dataset.from_arrays(**arrays | {"actions": [rows[:, :7] for rows in arrays["observations"]]})


@pytest.mark.parametrize("name", ["hopper", "pusht"])
def test_other_tasks_refuse_rescaled_rewards_too(name):
    observations, actions, rewards = arrays_of(rollout(name, 0))
    with pytest.raises(dt.DtkitError, match="neither the dense reward"):
        dt.Dataset.from_arrays(observations, actions, [rewards[0] * 10 - 3], task=name)


def test_the_order_of_datasets_changes_nothing(lift):
    with_states, without = lift[:3], dt.Dataset.from_arrays(*arrays_of(lift[3:6]), task="lift")
    one, other = dt.train(with_states + without, small()), dt.train(without + with_states, small())
    assert one.rule == other.rule == dt.SuccessBonus(500)
    assert one.metrics.loss.equals(other.metrics.loss)


def test_a_task_that_goes_on_after_success_keeps_its_whole_return():
    data = rollout("Staying-v0", 0)
    policy = dt.train(data, small())
    result = dt.evaluate(policy, episodes=1)
    assert (data.keys, policy.default_target, result.mean_return, result.success_rate) == (
        ("clock", "there"),
        32,
        32,
        1,
    )
    assert result.episodes[0].truncated
    assert dt.relabel(data, dt.SuccessBonus(100)).returns == [32 + 95]


def test_the_return_to_go_counts_rewards_after_success():
    policy = dt.train(dt.relabel(rollout("Staying-v0", 0), dt.SuccessBonus(100)), small())
    env = gymnasium.make("Staying-v0")
    (observation, info), reward = env.reset(), 0
    policy.reset(127)
    for _ in range(8):
        observation, reward, _, _, info = env.step(policy.act(observation, reward, info.get("is_success", False)))
    assert policy._actor.return_to_go == [127 - 95 - 3 * 2]


@pytest.mark.parametrize(("horizon", "rate"), [(20, 1), (3, 0)])
def test_success_is_what_the_environment_reports(horizon, rate):
    unflagged = dt.Dataset.from_arrays(*arrays_of(rollout("Staying-v0", 0)), task="Staying-v0")
    assert dt.evaluate(dt.train(unflagged, small()), episodes=2, horizon=horizon).success_rate == rate


def test_the_horizon_covers_the_datas_successes():
    steps = 30
    late = dt.Dataset.from_arrays(
        *np.ones((1, 1, steps, 2)), *np.ones((2, 1, steps, 1)), success=[1], task="Staying-v0"
    )
    assert len(dt.evaluate(dt.load_policy(dt.train(late, small()).run), episodes=1).episodes[0]) == steps


def test_pusht_is_gym_pushts():
    ours = dt.make_env("pusht")
    theirs = gymnasium.make("gym_pusht:gym_pusht/PushT-v0", disable_env_checker=True)
    for seed in range(3):
        observation = theirs.reset(seed=seed)[0]
        start = ours.reset(seed=seed)[0]
        np.testing.assert_allclose(start, observation, atol=1e-4)
        for _ in range(25):
            action = chase(observation)
            observation, reward, *_ = theirs.step(action)
            seen, dense, *_ = ours.step(action)
            np.testing.assert_allclose([*seen, dense], [*observation, reward], atol=0.1)
        assert np.abs(seen - start)[2:].max() > 10, "the block never moved"


def test_pusht_succeeds_on_the_outline_and_scores_its_best_coverage():
    env = dt.make_env("pusht")
    env.reset(options={"state": [50, 50, 256, 256, np.pi / 4]})
    assert env.step(np.array([60.0, 50]))[1:3] == (1, True)
    result = dt.evaluate(dt.train(rollout("pusht", 0), small()), episodes=12, horizon=4)
    assert result.score == pytest.approx(np.mean([each.dense.max() for each in result.episodes]))
    assert 0 < result.score < 1 and f"score {result.score:.3f}" in repr(result)


def test_pusht_is_drawn_where_its_state_says(tmp_path):
    (frame,) = TASKS["pusht"].video.render(np.array([[100.0, 400, 300, 100, 0]]), (), 128)
    blue = np.argwhere((frame[..., 2] > 200) & (frame[..., 0] < 110))
    assert blue.mean(0) == pytest.approx([100, 25], abs=1)
    assert frame[29, 75].max() < 200


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda store: (store / "data/state/1.0").unlink(), "lacks some of its chunks"),
        (lambda store: (store / "data/action/0.0").write_bytes(b"cut"), "damaged"),
        (lambda store: (store / "data/state/.zarray").write_text('{"filters": [{"id": "pickle"}]}'), "codec"),
    ],
)
def test_a_damaged_zarr_store_is_refused(damage, cause, tmp_path):
    store = write_zarr(tmp_path / "data.zarr", rollout("pusht", 0))
    with pytest.raises(dt.DtkitError, match="task='pusht'"):
        dt.load(store)
    damage(store)
    with pytest.raises(dt.DtkitError, match=cause):
        dt.load(store, task="pusht")
