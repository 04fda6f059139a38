"""The compiled engine against robosuite itself."""

import numpy as np
import pytest
from helpers import small, stock, stock_observation
from scipy.stats import ks_2samp

import dtkit as dt
from dtkit.demos.operators import CanOperator, LiftOperator, SquareOperator, Style
from dtkit.tasks.finding import TASKS

OPERATORS = {"lift": LiftOperator, "can": CanOperator, "square": SquareOperator}
ARMS = {name: TASKS[name].env for name in OPERATORS}


def observe(env):
    return np.concatenate(list(stock_observation(env).values()))


def start_like(theirs, task):
    ours = dt.make_env(task)
    scene = tuple(theirs.cube.size) if task == "lift" else ()
    return ours, ours.reset(options={"state": theirs.sim.get_state().flatten(), "scene": scene})[0]


@pytest.mark.parametrize("task", ARMS)
def test_random_motion_stays_together(task):
    theirs, rng = stock(ARMS[task]), np.random.default_rng(0)
    theirs.reset()
    ours, _ = start_like(theirs, task)
    for _ in range(40):
        action = rng.uniform(-1.5, 1.5, 7) * [1, 1, 0.3, 1, 1, 1, 1]
        theirs.step(action)
        np.testing.assert_allclose(ours.step(action)[0], observe(theirs), atol=1e-4)


@pytest.mark.parametrize("task", ARMS)
def test_every_step_agrees_through_a_grasp_to_success(task):
    theirs = stock(ARMS[task], seed=1)
    theirs.reset()
    ours, seen = start_like(theirs, task)
    operator = OPERATORS[task](Style(speed=0.9, clearance=0.06, aim=0.001), np.random.default_rng(0))
    errors, rewards, success = [], [], False
    while not success:
        action = operator(seen)
        theirs.step(action)
        seen, reward, _, truncated, _ = ours.step(action)
        wanted = observe(theirs)
        errors.append(max(*np.abs(seen - wanted), abs(reward - theirs.reward(action))))
        # Contact is chaotic, so each step starts from robosuite's state.
        ours.restore(theirs.sim.get_state().flatten())
        seen, reward, success = ours.read()
        np.testing.assert_allclose(seen, wanted, atol=1e-5)
        assert (reward, success) == (pytest.approx(theirs.reward(action), abs=1e-6), theirs._check_success())
        assert not truncated
        rewards.append(reward)
    assert np.median(errors) < 1e-5 and max(errors) < 5e-3
    assert any(0.46 < reward < 1 for reward in rewards), "the episode never held the item"


@pytest.mark.parametrize("task", ARMS)
def test_starts_follow_robosuites_distribution(task):
    theirs, ours = stock(ARMS[task], hard_reset=False), dt.make_env(task)
    wanted = np.array([(theirs.reset(), observe(theirs))[1] for _ in range(80)])
    found = np.array([ours.reset(seed=seed)[0] for seed in range(400)])
    x, y, _, _, _, qz, qw = range(len(found[0]))[TASKS[task].pose]
    for measure in (*(lambda rows, n=n: rows[:, n] for n in (0, 1, 2, x, y)), lambda rows: rows[:, qz] * rows[:, qw]):
        assert ks_2samp(measure(found), measure(wanted)).pvalue > 1e-3


def test_cubes_vary_as_robosuites_do_and_start_at_its_height():
    theirs, ours = stock("Lift"), dt.make_env("lift")
    theirs.reset()
    gap = observe(theirs)[11] - theirs.cube.size[2]
    starts = [ours.reset(seed=seed) for seed in range(200)]
    sizes = np.array([info["scene"] for _, info in starts])
    assert 0.020 <= sizes.min() < 0.0201 and 0.0219 < sizes.max() <= 0.022
    np.testing.assert_allclose(np.array([seen[11] for seen, _ in starts]) - sizes[:, 2], gap, atol=1e-6)
    ours.reset(options={"scene": tuple(theirs.cube.size)})
    for name in ("mass", "inertia"):
        wanted = getattr(theirs.sim.model._model.body("cube_main"), name)
        np.testing.assert_allclose(getattr(ours.model.body("cube_main"), name), wanted, rtol=1e-4)


def test_both_engines_give_a_policy_the_same_episode(lift_policy):
    fast, slow = (dt.evaluate(lift_policy, episodes=2, horizon=10, engine=name) for name in ("compiled", "robosuite"))
    for one, other in zip(fast.episodes, slow.episodes, strict=True):
        np.testing.assert_allclose(one.observations, other.observations, atol=1e-3)
    np.testing.assert_allclose(fast.returns, slow.returns, atol=1e-3)


def test_robosuites_late_relative_pose_does_not_reach_a_policy():
    policy, env = dt.train(dt.load("can-mixed", scale=0.001), small(chunk=1)), stock("PickPlaceCan")
    raw = env.reset()

    def act(seen):
        policy.reset()
        return policy.act(seen)

    for step in range(3):
        late = {key: raw["object-state" if key == "object" else key].copy() for key in policy.keys}
        current = stock_observation(env)
        assert np.abs(late["object"] - current["object"])[:7].max() > 0.001
        # After a step, robosuite's world poses are a substep behind the state too, which nothing can mend.
        other = current if step == 0 else late | {"object": np.r_[np.zeros(7), late["object"][7:]]}
        np.testing.assert_allclose(act(late), act(other), atol=1e-3)
        raw = env.step(np.r_[0, 0, -1, 0, 0, 1, 0])[0]
