import imageio.v2 as imageio
import numpy as np
import pytest
from helpers import python, write_d4rl

import dtkit as dt
from dtkit.show import steering


def frames(path):
    return np.array(imageio.mimread(path), dtype=float)[..., :3]


def test_a_clip_shows_the_cube_rise_as_mp4_and_gif(lift, tmp_path):
    clip = dt.clip(lift, 0, size=128, max_frames=5)
    for name in ("clip.mp4", "clip.gif"):
        movie = frames(clip.save(tmp_path / name))
        red = movie[..., 0] > 1.6 * movie[..., 1] + 20
        assert np.argwhere(red[-1])[:, 0].mean() < np.argwhere(red[0])[:, 0].mean() - 1
    assert clip.speed > 1
    with pytest.raises(dt.DtkitError, match=r"\.mp4, \.gif"):
        clip.save(tmp_path / "clip.avi")


def test_clips_play_side_by_side_even_without_recorded_states(tmp_path):
    data = dt.load(write_d4rl(tmp_path / "hopper.hdf5"))
    assert frames(dt.clip(data, [0, 1], size=64).save(tmp_path / "pair.mp4")).shape[1:] == (64, 128, 3)


def test_the_slider_rolls_out_once_a_position_and_marks_targets_outside_the_data(lift_policy, monkeypatch):
    calls = []
    monkeypatch.setattr(steering, "evaluate", lambda *args, **kw: calls.append(args) or dt.evaluate(*args, **kw))
    widget = dt.slider(lift_policy, horizon=3)
    first, start = widget.view.value, widget.slider.value
    assert "<video" in first and "outside the data" not in first
    widget.slider.value = widget.slider.max
    assert "outside the data" in widget.view.value
    widget.slider.value = start
    assert widget.view.value == first and len(calls) == 2
    widget.controls[0].value = 5
    assert calls[-1][1:] == (start, 1, 5)


def test_without_a_renderer_evaluation_runs_and_video_says_what_to_install(lift_policy):
    script = """
import sys, dtkit as dt
sys.modules["OpenGL"] = None
print(dt.slider(dt.load_policy(sys.argv[1]), horizon=2).view.value)
"""
    shown = python("-c", script, lift_policy.run)
    assert "Achieved return" in shown.stdout and "apt install libegl1" in shown.stdout, shown.stderr
