"""Every generation of robomimic file, and broken ones."""

import json
import shutil

import h5py
import numpy as np
import pytest
from helpers import FLAT_CONTROLLER, assert_same, flat, record, small, snapshot, write_demos

import dtkit as dt
from dtkit.sim.env import StateEnv


@pytest.fixture(scope="module")
def demo():
    return record("Lift")


@pytest.fixture(scope="module")
def can_demo():
    return record("PickPlaceCan")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my demos.hdf5"


def before_1_5(demo):
    """The layouts that robosuite changed without changing their shapes."""
    old = demo["obs/object"]
    return demo | {"obs/object": old * np.r_[[1] * 7, [-1] * 3] if old.shape[1] == 10 else np.roll(old, 7, 1)}


BODY_PARTS = {"type": "BASIC", "body_parts": {"right": FLAT_CONTROLLER | {"input_ref_frame": "world"}}}
GENERATIONS = {
    "no env_args": {},
    "flat controller": {"env": True, "controller_configs": FLAT_CONTROLLER, "robots": ["Panda"], "control_freq": 20},
    "1.5": {"env": True, "controller_configs": BODY_PARTS, "lite_physics": False, "reward_shaping": False},
    "raw": {"env": True, "without": ("obs", "rewards", "dones")},
    "no states": {"env": True, "without": ("states", "model_file")},
}


@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize("layout", [before_1_5, dict])
@pytest.mark.parametrize("task", ["lift", "can"])
def test_every_generation_gives_the_same_episode(demo, can_demo, task, layout, generation, path):
    name, recorded = {"lift": ("Lift", demo), "can": ("PickPlaceCan", can_demo)}[task]
    settings = GENERATIONS[generation]
    data = dt.load(write_demos(path, [layout(recorded)], **settings | {"env": settings.get("env") and name}))
    assert (data.task, data.spec.engine().name) == (task, "compiled")
    np.testing.assert_allclose(data[0].observations, flat(recorded), atol=1e-5)
    np.testing.assert_allclose(data[0].rewards, recorded["rewards"], atol=2e-3)


def test_order_masks_and_qualities(demo, path):
    masks = {"better": ["demo_10", "demo_99"], "valid": ["demo_2", "demo_10"]}
    write_demos(path, {"demo_10": demo, "demo_2": demo, "demo_1": demo}, "Lift", masks)
    assert [each.name for each in dt.load(path)] == ["demo_1", "demo_2", "demo_10"]
    assert [each.quality for each in dt.load(path, mask="valid")] == ["unlabelled", "better"]
    with pytest.raises(dt.DtkitError, match="better, valid"):
        dt.load(path, mask="train")


def test_pixels_stay_on_disk_and_model_paths_are_not_opened(demo, path):
    write_demos(path, [demo | {"model_file": demo["model_file"].replace('file="', 'file="/missing')}], "Lift")
    with h5py.File(path, "a") as file:
        file.create_dataset("data/demo_0/obs/agentview_image", (8, 10**6, 10**6, 3), "uint8", chunks=(1, 64, 64, 3))
    assert len(dt.load(path)[0]) == 8


@pytest.mark.parametrize(
    "settings",
    [{"robots": "Sawyer"}, {"control_freq": 10}, {"controller_configs": FLAT_CONTROLLER | {"kp": 50}}],
    ids=["robot", "rate", "controller"],
)
def test_other_setups_run_on_stock_robosuite(settings, path):
    real = settings.copy()
    if "controller_configs" in real:
        arm = {"type": "OSC_POSE", "kp": 50, "input_ref_frame": "world", "gripper": {"type": "GRIP"}}
        real["controller_configs"] = {"type": "BASIC", "body_parts": {"right": FLAT_CONTROLLER | arm}}
    recorded = record("Lift", **real)
    data = dt.load(write_demos(path, [recorded], "Lift", **settings))
    assert data.spec.engine().name == "robosuite" and data.task != "lift"
    np.testing.assert_allclose(data[0].observations, flat(recorded), atol=1e-5)
    env = dt.make_env(data.spec)
    env.reset(options={"state": data[0].states[0], "scene": data[0].scene})
    replayed = [env.step(action)[0] for action in data[0].actions[:-1]]
    np.testing.assert_allclose(replayed, flat(recorded)[1:], atol=1e-3)
    policy = dt.load_policy(dt.train(data, small()).run)
    assert len(dt.evaluate(policy, episodes=1, horizon=2).episodes[0]) == 2


def test_an_unknown_layout_trains_but_does_not_roll_out(demo, path):
    scrambled = demo | {"obs/object": demo["obs/object"][:, ::-1]}
    policy = dt.train(dt.load(write_demos(path, [scrambled], "Lift", without=["states"])), small())
    with pytest.raises(dt.DtkitError, match="layout is unknown"):
        dt.evaluate(policy)


@pytest.mark.parametrize(
    ("key", "rewards", "success"),
    [
        ("flat", [1, 1, 1], False),
        ("flat", [0, 0, 1], True),
        ("flat", [0, 0.5, 3], False),
        ("robot0_eef_pos", [0, 0.5, 1], True),
    ],
)
def test_success_without_a_simulator_is_read_only_from_rewards_that_mean_it(key, rewards, success, path):
    write_demos(path, [{f"obs/{key}": np.ones((3, 3)), "actions": np.ones((3, 2)), "rewards": rewards}])
    assert dt.load(path, task="custom")[0].success == success


@pytest.mark.parametrize("shaped", [True, False])
@pytest.mark.parametrize(("scale", "factor"), [(5, 5), (0.5, 0.5), (None, 2.25)])
def test_without_states_a_files_own_reward_scale_is_taken_out(lift, scale, factor, shaped, path):
    wanted = dt.relabel(lift[:1], dt.Dense() if shaped else dt.Sparse())[0]
    demo = {f"obs/{key}": wanted.observations[:, part] for key, part in lift.spec.slices.items()}
    demo |= {"actions": wanted.actions, "rewards": factor * wanted.rewards}
    data = dt.load(write_demos(path, [demo], "Lift", reward_scale=scale, reward_shaping=shaped))
    assert (data.spec.sparse, data[0].successes.tolist()) == (not shaped, wanted.successes.tolist())
    np.testing.assert_allclose(data[0].rewards, wanted.rewards)


def test_the_cache_goes_by_content(demo, path, empty_cache, monkeypatch):
    first = dt.load(write_demos(path, [demo], "Lift"))
    (moved := path.parent / "elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(StateEnv, "rebuild", None)
        assert_same(dt.load(shutil.copy(path, moved)), first)
    for entry in empty_cache.rglob("*.safetensors"):
        entry.write_bytes(entry.read_bytes()[:500])
    assert_same(dt.load(path), first)
    assert len(dt.load(write_demos(path, [demo, demo], "Lift"))) == 2


def edit(change):
    def damage(path):
        with h5py.File(path, "a") as file:
            change(file)

    return damage


def swap(key, make):
    def change(file):
        old = file[key][()]
        del file[key]
        make(file, key, old)

    return edit(change)


def put(key, change):
    return swap(key, lambda file, key, old: file.__setitem__(key, change(old)))


def stating(env, **settings):
    return edit(lambda file: file["data"].attrs.update(env_args=json.dumps({"env_name": env, "env_kwargs": settings})))


STATES = "data/demo_1/states"
DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:9000]),
    "damaged": lambda path: path.write_bytes(b""),
    "Git LFS": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"),
    "demo_1: states holds NaN": put(STATES, lambda old: old * np.nan),
    "demo_1: the arrays are of unequal length": put("data/demo_1/actions", lambda old: old[:-3]),
    "demo_1: its states and actions": put(STATES, lambda old: np.tile(old, 2)),
    "demo_1 has no array `actions`": edit(lambda file: file.pop("data/demo_1/actions")),
    "no episodes": edit(lambda file: file["data"].clear()),
    "passes the limit": swap(STATES, lambda file, key, _: file.create_dataset(key, (10**10, 32), "f8", chunks=True)),
    "demo_1/states links to another file": put(STATES, lambda old: h5py.ExternalLink("other.hdf5", "x")),
    "links to another file": swap(
        STATES, lambda file, key, old: file.create_dataset(key, old.shape, "f8", external=[("raw", 0, old.nbytes)])
    ),
    "not for the controller": edit(
        lambda file: [demo["actions"].write_direct(-demo["actions"][()]) for demo in file["data"].values()]
    ),
    "0.1 s apart": put(STATES, lambda old: old * np.r_[2, np.ones(31)]),
    "Juggle is not supported": stating("Juggle"),
    "not those of TwoArmLift": stating("TwoArmLift", robots=["Panda", "Panda"]),
    "Dalek": stating("Lift", robots="Dalek"),
    "not a JSON object": edit(lambda file: file["data"].attrs.update(env_args="{")),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_bad_files_are_refused_by_name_with_nothing_written(demo, cause, path, empty_cache):
    DAMAGE[cause](write_demos(path, [demo, demo], "Lift"))
    before = snapshot(path.parent)
    with pytest.raises(dt.DtkitError, match=cause) as refusal:
        dt.load(path)
    assert path.name in str(refusal.value)
    assert snapshot(path.parent) == before


def test_tasks_are_not_mixed_or_overruled(demo, can_demo, path, empty_cache):
    paths = write_demos(path, [demo], "Lift"), write_demos(path.with_name("can.hdf5"), [can_demo], "PickPlaceCan")
    with pytest.raises(dt.DtkitError, match=r"can\.hdf5 do not go together"):
        dt.load(paths)
    with pytest.raises(dt.DtkitError, match="holds lift, not can"):
        dt.load(path, task="can")
    assert not empty_cache.exists()


def test_another_robot_is_never_taken_for_the_panda(path):
    write_demos(path, [record("Lift", steps=2, robots="Sawyer")])
    with pytest.raises(dt.DtkitError, match="sawyer"):
        dt.load(path, task="lift")


@pytest.mark.slow
def test_tool_hang_trains_and_rolls_out_at_its_own_horizon(tmp_path):
    data = dt.load(write_demos(tmp_path / "tool_hang.hdf5", [record("ToolHang", steps=3)], "ToolHang"))
    policy = dt.train(data, dt.Config(steps=2, width=16))
    assert (policy.task, policy.horizon, policy.rule) == ("tool_hang", 700, dt.SuccessBonus(1000))
    assert len(dt.evaluate(policy, episodes=1, horizon=2).episodes[0]) == 2
