import shutil

import h5py
import numpy as np
import pytest
import reach
from helpers import chase, small, write_lerobot

import dtkit as dt
from dtkit.formats import mp4
from dtkit.policy import Actor
from dtkit.records import films
from dtkit.tasks.arms.arm import Arm

KEYS = ["agentview_image", "robot0_eye_in_hand_image", "robot0_eef_pos"]


@pytest.fixture(scope="module")
def seeing(lift):
    return dt.train(dt.load("lift-mixed", scale=0.006, keys=KEYS)[:2], small(steps=2, execute=4))


def test_a_training_frame_is_the_one_that_a_rollout_sees_and_it_looks_only_to_plan(seeing, monkeypatch):
    seen, observe = {}, Actor._remember

    def noting(actor, running):
        def look():
            seen[actor.time] = running.look()[0]
            return seen[actor.time][None]

        return observe(actor, running._replace(look=look))

    monkeypatch.setattr(Actor, "_remember", noting)
    episodes = dt.evaluate(dt.load_policy(seeing.run), episodes=1, horizon=9).episodes
    assert list(seen) == [0, 4, 8] and seen[8].std() > 10 and (seen[0] != seen[8]).any()
    for step, pictures in seen.items():
        np.testing.assert_array_equal(list(episodes.pictures(0, step).values()), pictures)


def test_frames_are_rendered_once(seeing, monkeypatch):
    monkeypatch.setattr(Arm, "photograph", lambda *call: pytest.fail("it rendered again"))
    assert dt.train(dt.load("lift-mixed", scale=0.006, keys=KEYS)[:1], small(steps=1)).step == 1


def test_ones_own_loop_acts_as_a_rollout_does(tmp_path):
    path = dt.collect("pusht", chase, 2, horizon=9).save(tmp_path / "pusht.hdf5")
    policy = dt.train(dt.load(path, keys=["pixels", "agent_pos"]), small(steps=2, context=2, execute=3))
    episode = dt.evaluate(policy, episodes=1, horizon=7, temperature=0).episodes[0]
    env = dt.make_env("pusht", keys=policy.keys)
    (observation, _), reward = env.reset(seed=episode.seed), 0.0
    policy.reset(temperature=0)
    for action in episode.actions:
        assert observation in env.observation_space
        np.testing.assert_allclose(policy.act(observation, reward), action, atol=1e-3)
        observation, reward, *_ = env.step(action)


def test_a_policy_learns_from_pictures_alone_and_its_data_keeps_them(tmp_path, monkeypatch):
    path = dt.collect(reach.make_seen, reach.operator, 150).save(tmp_path / "seen.hdf5")
    monkeypatch.setenv("DTKIT_CACHE", str(tmp_path / "another machine"))
    data = dt.load(path, task=reach.make_seen, keys="top")
    assert data[0].observations.shape[1] == 0
    policy = dt.train(data, small(steps=400, width=32, head="mse", chunk=1, use_return=False))
    assert dt.evaluate(policy, episodes=15).success_rate > 0.5
    assert dt.improve(policy, data[:4], 1, updates=1, episodes=2, horizon=3).keys == ("top",)


def test_arrays_of_any_size_are_cameras_and_a_short_one_is_refused():
    pictures = np.arange(5, dtype=np.uint8)[:, None, None, None] * np.ones((20, 30, 3), np.uint8)
    given = {"observations": [{"wrist": pictures, "joints": np.eye(5)}], "actions": [np.eye(5)]}
    data = dt.Dataset.from_arrays(**given)
    assert data.keys == ("wrist", "joints") and (data.pictures(0, 3)["wrist"] == 3).all() and dt.clip(data, size=64).mp4
    given["observations"][0]["wrist"] = pictures[:3]
    with pytest.raises(dt.DtkitError, match="3 pictures for 5 steps"):
        dt.Dataset.from_arrays(**given)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobots_videos_stay_in_step_with_its_tables(version, tmp_path):
    data = dt.load(write_lerobot(tmp_path, version), keys=["observation.images.top", "observation.state"])
    for index, episode in enumerate(data):
        greys = [data.pictures(index, step)["observation.images.top"].mean() for step in range(len(episode))]
        np.testing.assert_allclose(greys, 10 * episode.observations[:, 0], atol=3)


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [True, False])
def test_a_pretrained_encoder_is_fetched_once_and_a_frozen_one_runs_once(frozen, tmp_path, monkeypatch):
    import timm

    create, fetched = timm.create_model, []
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained, **more: fetched.append(pretrained) or create(name, **more)
    )
    data = dt.collect(reach.make_seen, reach.operator, 2)
    policy = dt.train(data, small(steps=2, batch=2, encoder="resnet18", freeze_encoder=frozen), tmp_path)
    again = dt.load_policy(tmp_path, task=reach.make_seen)
    first, second = (dt.evaluate(each, episodes=1, horizon=2).episodes[0].actions for each in (policy, again))
    np.testing.assert_array_equal(first, second)
    counted = int(policy.model.encoder.trunks[0].network.bn1.num_batches_tracked)
    assert sum(fetched) == 1 and counted == (0 if frozen else 2)


RGB = np.random.default_rng(0).integers(256, size=(2, 84, 84, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (RGB / 255, RGB),
        (np.moveaxis(RGB, 3, 1), RGB),
        (np.concatenate([RGB, np.full_like(RGB[..., :1], 255)], 3), RGB),
        (RGB[..., :1], RGB[..., [0, 0, 0]]),
        (RGB[..., 0], RGB[..., [0, 0, 0]]),
    ],
    ids=["floats", "channels first", "RGBA", "grey", "grey with no channel"],
)
def test_every_usual_form_of_a_picture_is_read_alike(given, wanted):
    for observations, key in [({"top": given}, "top"), (given, "pixels")]:
        data = dt.Dataset.from_arrays([observations], [np.ones((2, 1))])
        np.testing.assert_array_equal(data.pictures(0, 1)[key], wanted[1])


DEPTHS = [RGB[..., 0].astype(np.uint16), RGB[..., :1] / 255, RGB[..., [0, 1, 2, 0]]]
STACKS = [np.stack([RGB, RGB], 1), np.stack([RGB[..., 0]] * 4, 1), np.stack([RGB[..., 0]] * 6, 1)]


@pytest.mark.parametrize("given", [*DEPTHS, *STACKS, RGB / 128 - 1, 1.0 * RGB])
def test_depths_stacks_and_floats_of_another_range_are_refused_by_name(given):
    with pytest.raises(dt.DtkitError, match="wrist holds"):
        dt.Dataset.from_arrays([{"wrist": given}], [np.ones((2, 1))])


def test_collected_pictures_outlive_the_cache(empty_cache, tmp_path):
    data = dt.collect(reach.make_seen, reach.operator, 2)
    dt.train(data, small(steps=1))
    shutil.rmtree(empty_cache)
    assert dt.load(data.save(tmp_path / "seen.hdf5")).pictures(1, 0)["top"].max() > 200


def test_a_video_stays_one_in_the_cache_and_in_a_saved_file(tmp_path, empty_cache, monkeypatch):
    folder = write_lerobot(tmp_path / "arm", "v3.0", (200, 100))
    data = dt.load(folder, keys=["observation.images.top", "observation.state"])
    path, picture = data.save(tmp_path / "arm.hdf5"), data.pictures(1, 7)["observation.images.top"]
    assert picture.shape == (84, 126, 3)
    assert path.stat().st_size + sum(each.stat().st_size for each in (empty_cache / "films").iterdir()) < 200_000
    with monkeypatch.context() as patch:
        patch.setattr(mp4, "pack_film", lambda *call: pytest.fail("it decoded again"))
        assert dt.load(folder, keys=data.keys).fingerprint == data.fingerprint
    monkeypatch.setenv("DTKIT_CACHE", str(tmp_path / "another machine"))
    films._unpacked.cache_clear()
    again = dt.load(path)
    assert again.fingerprint == data.fingerprint
    np.testing.assert_array_equal(again.pictures(1, 7)["observation.images.top"], picture)


def test_a_saved_video_that_is_damaged_is_named(tmp_path):
    data = dt.load(write_lerobot(tmp_path / "arm", "v2.1"), keys="observation.images.top")
    with h5py.File(path := data.save(tmp_path / "arm.hdf5"), "r+") as file:
        file["data/demo_1/dtkit/videos/observation.images.top"][:] = 0
    with pytest.raises(dt.DtkitError, match=r"demo_1.*observation\.images\.top"):
        dt.load(path)
