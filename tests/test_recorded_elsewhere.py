"""LeRobot's and Minari's datasets."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
from helpers import python, small, write_lerobot

import dtkit as dt

# Run by whichever Minari is first on the path.
RECORD = """
import sys, warnings, gymnasium, minari, reach, numpy as np
from minari.data_collector import EpisodeBuffer
from gymnasium.vector.utils import concatenate, create_empty_array
warnings.simplefilter("ignore")
gymnasium.register("Seen-v0", "reach:Reach", max_episode_steps=6, kwargs={"camera": True})
stacked = gymnasium.wrappers.FrameStackObservation(gymnasium.make("Pendulum-v1", max_episode_steps=6), 2)
heavy = gymnasium.make("Pendulum-v1", max_episode_steps=8, g=20.0)
plain, seen = gymnasium.make("Pendulum-v1", max_episode_steps=6), gymnasium.make("Seen-v0")
for kind in sys.argv[1:]:
    for name, env, other in [("stacked", stacked, None), ("heavy", plain, heavy), ("seen", seen, None)]:
        buffers = []
        for seed in range(2):
            start, actions = env.reset(seed=seed)[0], [env.action_space.high] * 6
            views, rewards, *ends, _ = map(list, zip(*map(env.step, actions)))
            space = env.observation_space
            views = concatenate(space, [start, *views], create_empty_array(space, 7))
            arrays = dict(observations=views, actions=np.array(actions), rewards=rewards)
            buffers.append(EpisodeBuffer(**arrays, terminations=ends[0], truncations=ends[1]))
        minari.create_dataset_from_buffers(f"{kind}/{name}-v0", buffers, env, other, data_format=kind)
print(minari.__version__)
"""


def check_minari(folder, kinds, *first_on_the_path):
    paths = os.pathsep.join(map(str, [*first_on_the_path, Path(__file__).parent]))
    done = python("-c", RECORD, *kinds, env=os.environ | {"MINARI_DATASETS_PATH": str(folder), "PYTHONPATH": paths})
    assert done.returncode == 0, done.stderr
    for kind in kinds:
        stacked, heavy, seen = (dt.load(folder / kind / f"{name}-v0") for name in ("stacked", "heavy", "seen"))
        env = dt.make_env(dt.load_policy(dt.train(stacked, small(steps=1)).run).spec)
        steps = [env.reset(seed=1), *map(env.step, stacked[1].actions)]
        np.testing.assert_allclose([step[0] for step in steps[:-1]], stacked[1].observations, atol=1e-6)
        assert [step[1] for step in steps[1:]] == pytest.approx(stacked[1].rewards) and steps[-1][3]
        assert (dt.make_env(heavy.spec).unwrapped.g, heavy.spec.horizon) == (20, 8)
        assert seen.keys == ("top", "goal", "hand") and seen.pictures(1, 0)["top"][..., 1].max() > 100
    return done.stdout.strip()


def test_minaris_wrappers_limits_evaluation_settings_and_pictures_are_kept(tmp_path):
    check_minari(tmp_path, ["hdf5", "arrow"])


@pytest.mark.slow
def test_files_of_the_newest_minari_load(tmp_path):
    assert python("-m", "pip", "install", "--no-deps", "--target", tmp_path / "new", "minari>=0.6").returncode == 0
    assert not check_minari(tmp_path, ["hdf5", "arrow", "parquet"], tmp_path / "new").startswith("0.5")


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobot_needs_no_rewards_to_clone_and_takes_flags_or_a_rule(version, tmp_path):
    data = dt.load(write_lerobot(tmp_path, version))
    assert data.keys == ("observation.state",) and data[1].observations[:, 0].tolist() == list(range(5, 12))
    with warnings.catch_warnings(action="error"):
        for preset in ("bc", "default"):
            policy = dt.train(data, dt.Config.preset(preset, steps=3, width=16))
            policy.reset()
            assert np.isfinite(policy.act({"observation.state": [1, 1]})).all()
    judged = data.with_success([True, False, True])
    assert judged.returns.tolist() == [1, 0, 1] and dt.relabel(judged, dt.SuccessBonus(10)).returns.tolist() == [
        6,
        0,
        7,
    ]
    assert data.with_success(lambda episode: len(episode) > 5).table().success.tolist() == [False, True, False]
    with pytest.raises(dt.DtkitError, match="unequal length"):
        data.with_success([True])


def test_a_lerobot_dataset_that_is_not_whole_or_points_outside_is_refused(tmp_path):
    folder = write_lerobot(tmp_path / "robot", "v2.1")
    with pytest.raises(dt.DtkitError, match=r"Choose from: observation\.state, observation\.images\.top"):
        dt.load(folder, keys="top")
    with pytest.raises(dt.DtkitError, match="has no rewards"):
        dt.load(folder, task="Pendulum-v1")
    next(folder.rglob("episode_000001.parquet")).unlink()
    with pytest.raises(dt.DtkitError, match="episode_000001"):
        dt.load(folder)
    info = json.loads((folder / "meta" / "info.json").read_text())
    (folder / "meta" / "info.json").write_text(json.dumps(info | {"data_path": "../other.parquet"}))
    with pytest.raises(dt.DtkitError, match="outside"):
        dt.load(folder)
