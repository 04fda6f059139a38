"""A declared hand: its goals, an object's frame, and their mirror images."""

import numpy as np
import pytest
import torch
from helpers import arrays_of, small
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import dtkit as dt
from dtkit.data.dataset import with_reward
from dtkit.method.geometry import Body, Hand
from dtkit.method.model import DecisionTransformer
from dtkit.records.mirror import REFLECTIONS, reflected
from dtkit.run import preparing
from dtkit.support.devices import CPU

HAND = Hand(Body(0, 3), 0.05, 0.5)


@pytest.fixture(scope="module")
def square():
    return with_reward(dt.load("square-mixed", scale=0.003))


def prepared(data, **changes):
    model = DecisionTransformer(preparing.settle(small(**changes), data), preparing.problem_of(data))
    return model, preparing.prepare(data, model, CPU)[0]


def poses(rng, count=8):
    return np.hstack([rng.normal(size=(count, 3)), Rotation.random(count, rng).as_quat() * rng.choice([-1, 1])])


@given(st.integers(0, 10**6))
def test_an_action_that_is_aimed_again_makes_for_the_same_goal(seed):
    def goal(actions, pose):
        turn = Rotation.from_rotvec(HAND.radians * actions[:, 3:6]) * Rotation.from_quat(pose[:, 3:])
        return np.hstack([pose[:, :3] + HAND.metres * actions[:, :3], turn.as_matrix().reshape(-1, 9), actions[:, 6:]])

    rng = np.random.default_rng(seed)
    actions, source, now = rng.uniform(-1, 1, (8, 7)), poses(rng), poses(rng)
    actions[0], now[0] = 0, source[0]
    aimed = HAND.aimed(*map(torch.from_numpy, (actions, source, now))).numpy()
    np.testing.assert_allclose(goal(aimed, now), goal(actions, source), atol=1e-5)


@pytest.mark.parametrize("use_rotations", [True, False])
def test_goals_that_are_followed_along_the_recorded_path_are_the_recorded_actions(square, use_rotations):
    model, buffer = prepared(square, use_rotations=use_rotations)
    inputs, (window, actions, _, hands, *_) = model.inputs, buffer.batch(buffer.spread(64), 1, 16)
    goals = inputs.decode(inputs.encode(actions, window.observation, hands), window.observation)
    assert bool(inputs.frame) == use_rotations and (goals - actions).abs().max() > 1
    torch.testing.assert_close(inputs.followed(goals, hands[..., :1, :], hands), actions, atol=1e-3, rtol=0)


@given(st.integers(0, 10**6))
def test_goals_in_a_frame_do_not_change_when_the_whole_scene_moves(seed):
    rng = np.random.default_rng(seed)
    actions, hand, frame = rng.uniform(-1, 1, (8, 7)), poses(rng), poses(rng)
    turn, shift = Rotation.random(1, rng)[0], rng.normal(size=3)

    def moved(pose):
        return np.hstack([turn.apply(pose[:, :3]) + shift, (turn * Rotation.from_quat(pose[:, 3:])).as_quat()])

    turned = np.hstack([turn.apply(actions[:, :3]), turn.apply(actions[:, 3:6]), actions[:, 6:]])
    before = HAND.into_frame(*map(torch.from_numpy, (actions, hand, frame)))
    after = HAND.into_frame(*map(torch.from_numpy, (turned, moved(hand), moved(frame))))
    torch.testing.assert_close(before, after)


@given(st.integers(0, 10**6), st.floats(-4, 4))
def test_a_reflected_turn_takes_a_reflected_body_to_the_reflected_goal(seed, facing):
    rng, mirror = np.random.default_rng(seed), (0.2, 0.1, facing)
    body, turns = Rotation.random(8, rng), rng.uniform(-1, 1, (8, 3))

    def image(rotation):
        return Rotation.from_quat(REFLECTIONS["quaternion"](rotation.as_quat(), mirror))

    np.testing.assert_allclose(
        image(body).apply([1, 0, 0]), REFLECTIONS["move"](body.apply([1, 0, 0]), mirror), atol=1e-9
    )
    turned = Rotation.from_rotvec(REFLECTIONS["turn"](turns, mirror)) * image(body)
    np.testing.assert_allclose(turned.as_matrix(), image(Rotation.from_rotvec(turns) * body).as_matrix(), atol=1e-9)


def test_a_reflection_is_an_observation_that_square_could_give(square):
    episode, task = square[0], square.spec.task
    image = reflected(episode, square.spec.columns, square.spec.slices).observations
    rebuilt = [task.observe(row[:9], row[task.pose]) for row in image.tolist()]
    np.testing.assert_allclose(image, rebuilt, atol=1e-4)
    np.testing.assert_allclose(image[:, 17] + episode.observations[:, 17], 2 * task.goal[1], atol=1e-6)


def test_nothing_is_reflected_or_framed_without_its_columns(square, tmp_path):
    path, hand = square.save(tmp_path / "square.hdf5"), ["robot0_eef_pos", "robot0_eef_quat"]
    for keys, wanted in [
        (None, (True, True, True)),
        ([*hand, "object", "robot0_joint_pos"], (True, True, False)),
        (["robot0_eef_pos", "object"], (False, True, True)),
    ]:
        problem = preparing.problem_of(dt.load(path, keys=keys))
        assert (bool(problem.hand), bool(problem.frame), bool(problem.mirror)) == wanted


def test_a_users_own_hand_is_stored_and_acts_in_closed_loop(lift):
    columns = {
        "observation": {"hand": ("position", 3), "wrist": "quaternion", "rest": 12},
        "action": {"move": ("move", 3, "hand", 0.05), "turn": ("turn", 3, "wrist", 0.5), "grip": 1},
    }
    data = dt.Dataset.from_arrays(*arrays_of(lift), task="custom", columns=columns)
    policy = dt.load_policy(dt.train(data, small(chunk=4, execute=4, head="mse", learning_rate=1e-9)).run)
    policy.model.inputs.low[:], policy.model.inputs.high[:] = -99, 99
    seen, second = data[0].observations[0], []
    for pushed in (0, 0.01):
        policy.reset()
        policy.act(seen)
        second.append(policy.act(seen + pushed * (np.arange(19) == 0)))
    np.testing.assert_allclose(second[1] - second[0], [-0.2, 0, 0, 0, 0, 0, 0], atol=1e-4)
