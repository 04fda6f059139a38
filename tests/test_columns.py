"""What a column means is declared, and never guessed."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import arrays_of, chase, small
from hypothesis import given
from hypothesis import strategies as st

import dtkit as dt
from dtkit.data.dataset import with_reward
from dtkit.method.model import DecisionTransformer
from dtkit.method.speed import warped
from dtkit.records.mirror import reflected
from dtkit.run import preparing
from dtkit.support.devices import CPU

PUSHT = {
    "observation": {"agent": ("position", 2), "block": "planar pose"},
    "action": ("target", 2, "agent"),
    "mirror": [256, 256, np.pi / 4],
}


def prepared(data, config):
    data = with_reward(data)
    model = DecisionTransformer(preparing.settle(config, data), preparing.problem_of(data))
    return model, preparing.prepare(data, model, CPU)[0]


def tempting(rng, steps):
    """Columns that look like a quaternion, a planar pose, targets, speeds and a switch."""
    time = np.linspace(0, 1, steps)
    heading, place = rng.uniform(0, 6) + 3 * time, rng.normal(size=2) * (1 - time)[:, None]
    errors = rng.uniform(-0.01, 0.01, (steps, 2))
    seen = np.column_stack([place, place / 2, heading % (2 * np.pi), np.cos(heading), np.sin(heading), errors])
    return seen, np.column_stack([place + 0.01, np.full(steps, rng.uniform(30, 90)), np.sign(time - 0.5)])


@given(st.integers(0, 10**6), st.sampled_from([None, True]))
def test_undeclared_actions_are_taught_as_recorded_in_any_units_and_order(seed, time_warp):
    rng = np.random.default_rng(seed)
    seen, taken = zip(*(tempting(rng, steps) for steps in rng.integers(20, 60, 8)), strict=True)

    def disguised(arrays):
        size = arrays[0].shape[1]
        units, order = 10.0 ** rng.integers(-7, 7, size), rng.permutation(size)
        return [(each * units)[:, order] for each in arrays] if seed % 3 else list(arrays)

    data = dt.Dataset.from_arrays(disguised(seen), disguised(taken), success=[True] * 8)
    model, buffer = prepared(dt.relabel(data, dt.SuccessBonus(100)), small(time_warp=time_warp, holdout=0))
    batch = model.batch(buffer, buffer.sample(64))
    taught = model.inputs.encode(batch.actions, batch.window.observation)
    decoded = model.inputs.decode(taught, batch.window.observation)[:, 0]
    starts = {episode.observations[0].tobytes(): episode for episode in data}
    span = np.ptp(np.concatenate(arrays_of(data, "actions")[0]), axis=0)
    for chunk, place, step in zip(decoded.numpy(), batch.places[:, 0], batch.window.time[:, 0], strict=True):
        recorded = starts[buffer.steps.observation[place - step].numpy().tobytes()].actions[step:][: len(chunk)]
        np.testing.assert_allclose(chunk[: len(recorded)] / span, recorded / span, atol=1e-5)

    # No two observations become alike, and every column counts as much whatever its units.
    scaled = model.states(buffer.steps)[:, : seen[0].shape[1]]
    agreement = [
        np.corrcoef(mine, theirs)[0, 1] for mine, theirs in zip(scaled.T, buffer.steps.observation.T, strict=True)
    ]
    assert min(agreement) > 0.9999 and scaled.std(0).min() > 0.5


def test_a_column_that_hardly_moved_in_the_data_cannot_swamp_the_others():
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(4, 20, 2)) * [1, 1e-12]
    model, _ = prepared(dt.Dataset.from_arrays(seen, seen), small())
    assert model.inputs.states(torch.tensor([[0.5, 0.01]])).abs().max() < 20


@pytest.fixture(scope="module")
def pusht():
    return with_reward(dt.collect("pusht", lambda seen: chase(seen, 15), 20, horizon=60))


def test_a_user_who_declares_what_a_task_does_gets_its_recipe_and_one_who_does_not_gets_none(pusht):
    bare, declared = (
        dt.Dataset.from_arrays(*arrays_of(pusht), success=[False] * 20, columns=columns) for columns in (None, PUSHT)
    )
    ours = preparing.problem_of(pusht)
    assert (ours.planar, ours.tracked, ours.mirror) == ((0, 2), (0, 1), (256, 256, np.pi / 4))
    assert replace(preparing.problem_of(declared), horizon=300) == ours
    assert not any(getattr(preparing.problem_of(bare), name) for name in preparing.MEANING)


def test_planar_actions_come_back_from_the_objects_frame(pusht):
    model, buffer = prepared(pusht, small())
    window, actions, *_ = buffer.batch(buffer.spread(50), 1, 20)
    decoded = model.inputs.decode(model.inputs.encode(actions, window.observation), window.observation)
    torch.testing.assert_close(decoded, actions, atol=1e-3, rtol=0)


def test_a_reflection_earns_what_its_episode_did(pusht):
    episode = max(pusht, key=lambda each: each.dense.max())
    image = pusht.spec.task.with_dense_reward(reflected(episode, pusht.spec.columns, pusht.spec.slices), "image")
    assert episode.dense.max() > 0.1 and np.abs(image.observations - episode.observations).max() > 10
    np.testing.assert_allclose(image.dense, episode.dense, atol=1e-3)


@given(st.floats(0.25, 1))
def test_warping_scales_rates_interpolates_targets_and_holds_switches(speed):
    ramp = torch.arange(10.0)
    chunks = torch.stack([torch.ones(10), 3 + ramp, 3 + ramp, ramp % 2], -1)[None]
    rates, targets, goals, switches = warped(chunks, torch.tensor([speed]), ("rate", "target", "goal", "switch"))[0].T
    torch.testing.assert_close(rates, torch.full([10], speed))
    torch.testing.assert_close(targets, 3 + speed * ramp)
    torch.testing.assert_close(goals, speed * (3 + ramp))
    assert set(switches.tolist()) == {0, 1}


def test_columns_are_stored_and_training_says_what_it_made_of_them(pusht, tmp_path, monkeypatch, capsys):
    data = dt.Dataset.from_arrays(*arrays_of(pusht), columns=PUSHT)
    loaded = dt.load(data.save(tmp_path / "data.hdf5"))
    assert loaded.spec == data.spec and loaded.column_names["flat"][:3] == ["agent[0]", "agent[1]", "block[0]"]
    monkeypatch.delenv("DTKIT_QUIET")
    policy = dt.train(loaded, small(steps=1), tmp_path / "run")
    said = capsys.readouterr().err
    assert "block (planar pose)" in said and "action (target for agent)" in said and "mirror images" in said
    assert "\n".join(json.loads((policy.run / "run.json").read_text())["summary"]) in said
    assert dt.load_policy(policy.run).spec.columns == data.spec.columns
    with pytest.raises(dt.DtkitError, match="planar was"):
        dt.train(dt.Dataset.from_arrays(*arrays_of(pusht)), policy.config, tmp_path / "run")


def test_a_dicts_keys_are_declared_by_name_and_follow_a_choice_of_keys(tmp_path):
    seen = [{"grip": np.ones((3, 1)), "pose": np.ones((3, 7)), "hand": np.ones((3, 2))}]
    columns = {"observation": {"hand": "position", "pose": {"at": 3, "turn": "quaternion"}}}
    data = dt.Dataset.from_arrays(seen, [np.ones((3, 2))], columns=columns | {"action": ("target", 2, "hand")})
    path = data.save(tmp_path / "data.hdf5")
    for keys, wanted in [(None, ((4,), (8, 9))), (["hand", "pose"], ((5,), (0, 1))), (["grip"], ((), ()))]:
        problem = preparing.problem_of(dt.load(path, keys=keys))
        assert (problem.quaternions, problem.tracked) == wanted


def test_named_columns_are_joined_by_name():
    def named(names):
        rows = [np.tile([{"a": 1.0, "b": 2.0, "c": 3.0}[name] for name in names], (4, 1))]
        return dt.Dataset.from_arrays(
            rows, rows, columns=dict.fromkeys(["observation", "action"], dict.fromkeys(names, 1))
        )

    both = named("ab") + named("ba")
    assert both[1].observations[0].tolist() == both[1].actions[0].tolist() == [1, 2]
    with pytest.raises(dt.DtkitError, match="Mixed columns"):
        both + named("ac")


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("position", "takes a dict"),
        ({"actions": "rate"}, "Choose from: observation, action, mirror"),
        ({"action": "speed"}, "Choose from: number, rate"),
        ({"action": {"speed": "rate"}}, "has 2 numbers, and its parts have 1"),
        ({"action": {"speed": ("rate", "two")}}, "whole number"),
        ({"action": ("target", 2, "hand")}, "declare that a position"),
        ({"action": ("rate", 2, "hand")}, "takes a kind"),
        ({"observation": {"turn": ("quaternion", 5)}}, "has 4 numbers"),
        ({"observation": ["x", "y"]}, "takes a dict"),
        ({"mirror": [0, 0, 0]}, "planar pose"),
        ({"frame": "nut"}, "names of a position and a quaternion"),
        ({"frame": ["nut", "turn"]}, "so declare those"),
        ({"action": {"step": ("move", 3, "hand")}}, "what it changes and a scale"),
        ({"mirror": True}, "an x, a y and an angle"),
    ],
)
def test_mistaken_columns_are_refused(columns, cause):
    with pytest.raises(dt.DtkitError, match=cause):
        dt.Dataset.from_arrays([np.ones((3, 5))], [np.ones((3, 2))], columns=columns)
