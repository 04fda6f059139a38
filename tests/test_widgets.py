from dataclasses import replace
from itertools import groupby
from operator import itemgetter

import imageio.v2 as imageio
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import python, wait_for, write_d4rl
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import dtkit as dt
from dtkit import show
from dtkit.records.episodes import STEP_ARRAYS
from dtkit.show.palette import colours
from dtkit.show.track import track_of_returns
from dtkit.show.video import caption


def frames(path):
    return np.array(imageio.mimread(path), dtype=float)[..., :3]


def test_a_clip_shows_the_cube_rise_as_mp4_and_gif(lift, tmp_path):
    clip = dt.clip(lift, 0, size=128, max_frames=5)
    for name in ("clip.mp4", "clip.gif"):
        movie = frames(clip.save(tmp_path / name))
        red = movie[..., 0] > 1.6 * movie[..., 1] + 20
        assert np.argwhere(red[-1])[:, 0].mean() < np.argwhere(red[0])[:, 0].mean() - 1
    with pytest.raises(dt.DtkitError, match=r"\.mp4, \.gif"):
        clip.save(tmp_path / "clip.avi")


def test_clips_play_side_by_side_even_without_recorded_states(tmp_path):
    data = dt.load(write_d4rl(tmp_path / "hopper.hdf5"))
    assert frames(dt.clip(data, [0, 1], size=64).save(tmp_path / "pair.mp4")).shape[1:] == (64, 128, 3)


def test_all_clips_share_one_clock(lift, tmp_path):
    def seconds(index):
        clip = dt.clip(lift, index, size=64, max_frames=6)
        return len(frames(clip.save(tmp_path / "clip.mp4"))) / clip.fps

    lengths = [len(episode) for episode in lift]
    for index in (np.argmin(lengths), np.argmax(lengths)):
        assert seconds(index) == pytest.approx(0.05 * lengths[index] * 7 / 6 + 0.7, rel=0.2)


def test_a_success_is_marked_from_when_it_happens_even_if_it_is_lost(lift):
    episode = replace(lift[0], successes=np.arange(len(lift[0])) == 9)
    marked = ["success at 10" in caption(episode, step, "", 1) for step in (0, 9, 10, len(episode))]
    assert marked == [False, False, True, True]


def test_a_clip_for_a_talk_takes_a_camera_and_no_captions(lift, tmp_path):
    def first_frame(**options):
        return frames(dt.clip(lift, 0, size=96, max_frames=1, **options).save(tmp_path / "clip.mp4"))[0]

    bare = first_frame(captions=False)
    assert first_frame()[:20].mean() < bare[:20].mean() - 30
    shrunk = np.array(Image.fromarray(np.uint8(bare)).resize((76, 76)), float)
    assert np.abs(first_frame()[20:, 10:86] - shrunk).mean() < 8  # the caption hides nothing
    for camera in ("frontview", {"azimuth": 90}):
        assert np.abs(first_frame(captions=False, camera=camera) - bare).mean() > 5
    with pytest.raises(dt.DtkitError, match="agentview"):
        first_frame(camera="front")


@given(st.integers(0, 1000), st.sampled_from([1e-3, 1, 1e4]), st.floats(0, 1))
def test_a_track_runs_one_way_and_gives_successes_most_of_it(seed, unit, share):
    rng = np.random.default_rng(seed)
    successes = np.r_[[True] * 20, rng.uniform(size=60) < share]
    returns = unit * np.where(successes, rng.normal(450, 15, 80), rng.uniform(-30, 60, 80))
    track = track_of_returns(returns, successes)
    assert (np.diff(track.values) > 0).all() and track.values[0] < returns.min() < returns.max() < track.values[-1]
    assert np.ptp(track.place_of(returns[successes])) > 0.6
    assert len(track.grid(17)) == 17 and track.place_of(track.grid(17)[:3]) == pytest.approx([0, 1, 0.5], abs=0.01)
    assert len(track.ticks()) >= 3


@pytest.fixture
def watched(monkeypatch):
    monkeypatch.setattr("dtkit.show.scrubber.is_watched", lambda: True)


def test_the_grid_fills_behind_the_notebooks_back_and_is_kept_in_the_run(lift_policy, watched, monkeypatch):
    torch.manual_seed(0)
    before = torch.get_rng_state()
    widget = dt.slider(lift_policy, horizon=3)
    assert [card["kind"] for card in widget.cards[:1]] == ["clip"]
    for value in (201, 202, 203, 204):
        widget.ask([value], 0)
    wait_for(lambda: widget.backlog.thread is None)
    clips = {card["value"]: card for card in widget.cards if card["kind"] == "clip"}
    assert set(widget.track.grid(17)) | {204} <= set(clips) and len({201, 202, 203} & set(clips)) <= 1
    assert "outside the data" in clips[widget.track.values[-1]]["warning"] and all(
        map(itemgetter("video"), clips.values())
    )
    assert torch.equal(torch.get_rng_state(), before)

    monkeypatch.setattr("dtkit.show.cards.rollout", None)
    again = dt.slider(dt.load_policy(lift_policy.run), horizon=3)
    wait_for(lambda: again.backlog.thread is None)
    assert len(again.cards) >= 34 and all(card in widget.cards for card in again.cards)


def test_without_a_renderer_the_slider_scores_and_says_what_to_install(lift_policy):
    script = """
import sys, dtkit as dt
sys.modules["OpenGL"] = None
print(dt.slider(dt.load_policy(sys.argv[1]), horizon=2, stops=2)._repr_html_())
"""
    shown = python("-c", script, lift_policy.run)
    assert "Achieved" in shown.stdout and "apt install libegl1" in shown.stdout, shown.stderr


def test_lines_in_a_figure_never_share_a_colour():
    names = ["DT", "Default", "BC", "Naive BC", "best", "proficient", *map(str, range(40))]
    assert len(set(colours(names).values())) == len(names)


def test_a_far_target_does_not_squeeze_the_response():
    targets = np.array([10.0, 440, 460, 480])
    sweep = pd.DataFrame({"target": targets, "return": targets, "success": 1.0, "in_data": True})
    sweep = sweep.assign(return_low=targets, return_high=targets, success_low=1.0, success_high=1.0)
    axis = show.response({"DT": sweep}).layout.xaxis
    assert 430 < axis.range[0] < 440 and "10 earns 10" in axis.title.text


def test_the_teaching_shows_what_the_model_computes(lift, lift_policy):
    data = dt.relabel(lift, dt.SuccessBonus())
    paper = dt.train(data, dt.Config.preset("paper-small", steps=2, width=16, batch=4))
    for layer in show.attention(data, paper, 0, 5).data:
        assert np.allclose(np.sum(layer.z, 1), 1) and not np.triu(layer.z, 1).any() and layer.x[-1] == "Step 5"
    loop = show.asking_loop(paper, data)
    assert np.allclose(loop["Asked for"][1:], loop["Left to earn"][:-1]) and loop.iloc[0, 0] == paper.default_target
    working = show.condition_working(lift_policy, data, 0, 5, {"own": data[0].total}).own
    assert np.allclose(working.filter(like="Told"), show.training_window(data, lift_policy, 0, 5).condition[-1])


def test_failures_are_counted_at_the_stage_that_they_reached():
    data = dt.load("can-mixed", scale=0.006)
    episode = dt.relabel(data, dt.Dense()).filter(success=True)[0]

    def stage(steps):
        cut = {name: getattr(episode, name)[:steps] for name in STEP_ARRAYS}
        passed = data.spec.task.stages(replace(episode, **cut, states=episode.states[: steps + 1]))
        return next(name for name in passed if not passed[name])

    stages = [stage(steps) for steps in range(1, len(episode), 2)]
    assert [name for name, _ in groupby(stages)] == ["reach", "grasp", "carry", "place"]
