"""A policy's pictures: their size and proportions, their style, and the shifts that it is trained and scored under."""

import subprocess
import sys

import numpy as np
import pytest
import reach
import torch
from helpers import small
from hypothesis import given
from hypothesis import strategies as st

import dtkit as dt
from dtkit.method import vision
from dtkit.records.films import read_frames
from dtkit.records.pictures import SHIFTS, shape_for
from dtkit.run import preparing
from dtkit.support.devices import CPU

CAMERA = "agentview_image"
KEYS = [CAMERA, "robot0_eef_pos", "robot0_eef_quat"]
STOCK = """
import sys, numpy, robosuite
env = robosuite.make("PickPlaceCan", robots="Panda", camera_names="agentview", camera_heights=84, camera_widths=84)
picture = env.reset()["agentview_image"]
numpy.savez(sys.argv[1], picture=picture[::-1], state=env.sim.get_state().flatten())
"""


def lift_seen(**options):
    return dt.load("lift-mixed", scale=0.006, keys=KEYS, **options)[-1:]


def wide(size=84, height=48, width=64):
    pictures = np.random.default_rng(0).integers(256, size=(5, height, width, 3), dtype=np.uint8)
    return dt.Dataset.from_arrays([{"top": pictures, "joints": np.eye(5)}], [np.eye(5)], picture_size=size), pictures


@given(st.integers(16, 2000), st.floats(1, 3), st.integers(32, 336))
def test_a_picture_keeps_its_proportions_whichever_way_it_lies(shorter, ratio, size):
    longer = int(shorter * ratio)
    height, width = shape_for((shorter, longer, 3), size)
    assert height == size and abs(width - size * longer / shorter) <= 0.5
    assert shape_for((3, longer, shorter), size) == (width, height) == shape_for((width, height), size)


def test_the_size_is_chosen_and_lasts_through_saving_training_and_acting(tmp_path):
    data, pictures = wide(48)
    again = dt.load(data.save(tmp_path / "wide.hdf5"))
    np.testing.assert_array_equal(again.pictures(0, 2)["top"], pictures[2])
    smaller = dt.load(tmp_path / "wide.hdf5", picture_size=36).save(tmp_path / "smaller.hdf5")
    assert dt.load(smaller).pictures(0, 0)["top"].shape == (36, 48, 3)
    assert again.fingerprint == data.fingerprint and wide()[0].pictures(0, 0)["top"].shape == (84, 112, 3)
    policy = dt.load_policy(dt.train(again, small(steps=1)).run)
    policy.reset()
    assert policy.model.problem.picture == (48, 64)
    assert policy.act({"top": pictures[0].repeat(2, 0).repeat(2, 1), "joints": np.eye(5)[0]}).shape == (5,)


def test_pictures_of_other_shapes_are_brought_to_the_first_ones():
    (first, _), (square, _) = wide(48), wide(60, 60, 60)
    assert (first + square).pictures(1, 0)["top"].shape == (48, 64, 3)
    policy = dt.train(first + square, small(steps=1))
    assert np.isfinite(dt.evaluate_offline(policy, square).score)
    assert dt.train(square, small(steps=1), init=policy).spec.look.shape == (48, 64)


def test_an_environments_pictures_reach_its_policy_in_the_datas_size(tmp_path):
    path = dt.collect(reach.make_seen, reach.operator, 1).save(tmp_path / "seen.hdf5")
    policy = dt.train(dt.load(path, task=reach.make_seen, picture_size=32), small(steps=1))
    seen, _ = dt.make_env(policy.task, keys=policy.keys).reset(seed=0)
    np.testing.assert_array_equal(seen["top"], reach.make_seen().reset(seed=0)[0]["top"])
    assert len(dt.evaluate(policy, episodes=1, horizon=2).episodes) == 1


def test_a_policy_with_no_simulator_records_in_its_own_size():
    seen = [{"top": np.zeros((3, 32, 32, 3), np.uint8), "goal": np.eye(3, 2), "hand": np.eye(3, 2)}]
    policy = dt.train(dt.Dataset.from_arrays(seen, [np.eye(3, 2)], picture_size=96), small(steps=1))
    assert dt.collect(reach.make_seen, policy, 1, horizon=2).pictures(0, 0)["top"].shape == (96, 96, 3)


@pytest.mark.parametrize("size", [0, 31, 337, 84.5, "84", True])
def test_a_size_that_makes_no_sense_is_refused(size):
    with pytest.raises(dt.DtkitError, match="picture_size"):
        dt.load("lift-mixed", scale=0.006, picture_size=size)


def test_looks_and_shifts_need_a_camera_that_dtkit_renders_in_robosuite(lift):
    with pytest.raises(dt.DtkitError, match="has none"):
        dt.load("lift-mixed", scale=0.006, look="robosuite")
    with pytest.raises(dt.DtkitError, match="sketch"):
        lift_seen(look="stock")
    with pytest.raises(dt.DtkitError, match="has none"):
        dt.evaluate(dt.train(lift, small(steps=1)), shift="lighting")


@pytest.mark.parametrize("shift", SHIFTS)
def test_a_shift_follows_its_seed_and_leaves_no_trace(shift):
    data = lift_seen()
    state, scene = data[0].states[:1], data[0].scene
    clean = data.spec.sense(CAMERA, state, scene)
    first, again, other = (data.spec.in_look(shifts=[shift]).sense(CAMERA, state, scene, seed) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any() and (first != clean).any()
    np.testing.assert_array_equal(data.spec.sense(CAMERA, state, scene), clean)


def test_training_sees_shifted_frames_and_only_a_shifted_score_does_too():
    data = lift_seen(picture_size=40)
    policy = dt.train(data, small(steps=1))
    (lesson,) = preparing.lessons_of(data, policy.model, is_shifted=True)
    assert (read_frames(lesson.films, [0])[0] != data.pictures(0, 0)[CAMERA]).any()
    runs = [dt.evaluate(policy, episodes=1, horizon=1, shift=shift).episodes for shift in ((), (), policy.shifts)]
    clean, again, shifted = (each[0].actions for each in runs)
    assert (clean == again).all() and (clean != shifted).any() and runs[2].spec == policy.spec


@pytest.mark.slow
def test_robosuites_look_is_what_stock_robosuite_renders(tmp_path):
    subprocess.run([sys.executable, "-c", STOCK, tmp_path / "stock.npz"], check=True, capture_output=True)
    stock = np.load(tmp_path / "stock.npz")
    spec = dt.load("can-mixed", scale=0.006, keys=KEYS).spec
    ours, sketch = (spec.in_look(style).sense(CAMERA, stock["state"][None])[0] for style in ("robosuite", "sketch"))
    assert np.abs(1.0 * ours - stock["picture"]).mean() < 0.1 < 2 < np.abs(1.0 * sketch - stock["picture"]).mean()


def test_each_sample_has_a_crop_of_its_own():
    rows, columns = np.indices((20, 30))
    pictures = torch.tensor(np.stack([rows, columns, rows + columns], -1), dtype=torch.uint8).expand(200, -1, -1, -1)
    crops = vision.cropped(pictures, (18, 27), at_random=True)
    corners = {tuple(crop[0, 0, :2].tolist()) for crop in crops}
    assert corners == {(top, left) for top in range(3) for left in range(4)}
    for crop in crops[:10]:
        top, left = crop[0, 0, :2].tolist()
        assert torch.equal(crop, pictures[0, top : top + 18, left : left + 27])


def test_frames_that_are_held_on_the_device_are_those_on_disk():
    data = dt.relabel(dt.collect(reach.make_seen, reach.operator, 3), dt.Dense())
    model = dt.train(data, small(steps=1)).model
    buffer, _ = preparing.prepare(data, model, CPU)
    places = buffer.spread(20)
    times = buffer.steps.time[places] + torch.arange(20) % 3
    on_disk = buffer.frames(places, times, model.encoder.read)
    assert not buffer.hold_frames(model.encoder.read, 1000) and buffer.hold_frames(model.encoder.read, 10**9)
    assert torch.equal(buffer.frames(places, times, None), on_disk)


def test_what_is_lit_is_what_the_plan_depends_on():
    from dtkit.show.seeing import sensitivity

    data, _ = wide(84, 84, 84)
    policy = dt.train(data, small(steps=1, chunk=1))
    policy.model.encoder.forward = lambda seen: seen[:, 0, :, :42].float().std((1, 2, 3))[:, None].expand(-1, 96)
    (heat,) = sensitivity(policy, data, 0)
    assert heat[:, :42].max() == 1 and heat[:, 56:].max() < 1e-3
