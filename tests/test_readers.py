"""What the readers must keep: each row's own picture, its colours, the columns' names and an episode's task."""

import io
import json

import gymnasium
import imageio.v2 as imageio
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reach
import zarr
from gymnasium import spaces
from helpers import make_minari, write_d4rl, write_demos, write_lerobot
from PIL import Image

import dtkit as dt

pytestmark = pytest.mark.filterwarnings("ignore:::minari")

CAMERA, STATE = "observation.images.top", "observation.state"
STEPS, LISTINGS = "data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"


@pytest.fixture
def robot(tmp_path):
    return write_lerobot(tmp_path / "robot", "v3.0")


def put(file, rows=slice(None), **columns):
    pq.write_table(pa.table(pq.read_table(file)[rows].to_pydict() | columns), file)


def state(folder, features=(), **changes):
    info = json.loads((folder / "meta/info.json").read_text())
    info["features"].update(features)
    (folder / "meta/info.json").write_text(json.dumps(info | changes))


def refilm(folder, numbers, fps):
    frames = [np.full((32, 48, 3), 10 * number, np.uint8) for number in numbers]
    imageio.mimwrite(next(folder.rglob("*.mp4")), frames, fps=fps, quality=9, output_params=["-g", "5", "-bf", "2"])


def shown(folder):
    data = dt.load(folder, keys=CAMERA)
    pictures = (data.pictures(index, step) for index, each in enumerate(data) for step in range(len(each)))
    return [round(each[CAMERA].mean() / 10) for each in pictures]


@pytest.mark.parametrize("factor", [1, 2, 3])
def test_a_row_gets_the_frame_of_its_timestamp(robot, factor):
    kept = [1, 2, 4, 5, 9, 10, 15]
    pq.write_table(pq.read_table(robot / STEPS).take(kept), robot / STEPS)
    put(robot / LISTINGS, length=[3, 3, 1])
    refilm(robot, [number if extra == 0 else 25 for number in range(16) for extra in range(factor)], 30 * factor)
    assert shown(robot) == kept


def test_rows_may_share_a_frame_but_need_one_near(robot):
    times = pq.read_table(robot / STEPS)["timestamp"].to_pylist()
    put(robot / STEPS, timestamp=[0, 0.01, *times[2:]])
    assert shown(robot) == [0, 0, *range(2, 16)]
    refilm(robot, range(15), 30)
    with pytest.raises(dt.DtkitError, match=r"episode 2.*step 3.*near no frame"):
        shown(robot)


def test_a_damaged_video_is_named(robot):
    next(robot.rglob("*.mp4")).write_bytes(b"cut")
    with pytest.raises(dt.DtkitError, match=r"damaged.*file-000\.mp4"):
        shown(robot)


def test_stale_listings_lose_no_episode(robot):
    for file, cut in [(robot / STEPS, 5), (robot / LISTINGS, 2)]:
        pq.write_table(pq.read_table(file)[cut:], file.with_name("file-001.parquet"))
        put(file, slice(cut))
    state(robot, total_episodes=2)
    assert [each.observations[0, 0] for each in dt.load(robot)] == [0, 5, 12]
    state(robot, total_episodes=4)
    with pytest.raises(dt.DtkitError, match="lists only 3"):
        dt.load(robot)


@pytest.mark.parametrize("mode", ["L", "RGBA", "P", "I;16", "F"])
def test_lerobots_images_keep_their_level_or_are_refused_as_depth(robot, mode):
    image = Image.new("L", (32, 32), 102).convert(mode)
    image.save(file := io.BytesIO(), "TIFF")
    put(robot / STEPS, **{CAMERA: [{"bytes": file.getvalue()}] * 16})
    state(robot, {CAMERA: {"dtype": "image", "shape": [32, 32, 3]}})
    if mode in ("I;16", "F"):
        with pytest.raises(dt.DtkitError, match="depth"):
            shown(robot)
    else:
        assert shown(robot) == [10] * 16


def test_depth_is_never_a_video_or_a_row_of_numbers(robot):
    depth = {"dtype": "uint16", "shape": [32, 32]}
    state(robot, {CAMERA: {"dtype": "video", "shape": [32, 48, 3], "info": {"video.is_depth_map": True}}})
    state(robot, {"observation.depth": depth})
    put(robot / STEPS, **{"observation.depth": np.full((16, 32, 32), 900).tolist()})
    assert dt.load(robot).keys == (STATE,)
    for key in (CAMERA, "observation.depth"):
        with pytest.raises(dt.DtkitError, match=f"{key} holds.*depth"):
            dt.load(robot, keys=key)


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        *[(names, ["a", "b"]) for names in (["a", "b"], [["a", "b"]], {"motors": ["a", "b"]}, {"b": 1, "a": 0})],
        *[(names, ["action[0]", "action[1]"]) for names in (None, ["a", "a"], ["a"], [1, 2], ["a", None], "ab", {})],
    ],
)
def test_columns_keep_their_names_if_each_has_one(tmp_path, names, wanted):
    data = dt.load(write_lerobot(tmp_path, "v3.0", [3], names))
    assert data.column_names["/action"] == wanted
    assert {part.kind for part in data.spec.columns.parts} == {"number"}


def test_only_pos_means_a_position_and_its_target(tmp_path):
    folder = write_lerobot(tmp_path, "v3.0", [3], ["arm.pos", "x.vel"])
    parts = dt.load(folder).spec.declared.parts
    assert [(part.kind, part.of) for part in parts] == [
        ("position", ""),
        ("number", ""),
        ("target", "arm.pos"),
        ("number", ""),
    ]
    assert [part.kind for part in dt.load(folder, keys=CAMERA).spec.declared.parts] == ["number"] * 2


def test_columns_settles_only_the_names_that_clash(tmp_path):
    folders = [write_lerobot(tmp_path / names, "v3.0", [3], list(names)) for names in ("ab", "xy", "ba")]
    with pytest.raises(dt.DtkitError, match="Mixed columns"):
        dt.load(folders)
    data = dt.load(folders, columns={"observation": {STATE: {"joints": ("position", 2)}}, "action": ("rate", 2)})
    assert [each.observations[2].tolist() for each in data] == [[2, 1], [2, 1], [1, 2]]
    assert [each.actions[0].tolist() for each in data] == [[0, 1], [0, 1], [1, 0]]
    assert [part.kind for part in data.spec.declared.parts] == ["position", "rate"]


def test_with_a_simulator_columns_are_still_matched_by_name(tmp_path):
    def make():
        env = reach.Reach()
        return gymnasium.wrappers.TransformObservation(env, lambda seen: np.zeros(2), spaces.Box(-9, 9, (2,)))

    folders = [write_lerobot(tmp_path / names, "v3.0", [3], list(names)) for names in ("ab", "ba", "xy")]
    for folder in folders:
        put(folder / STEPS, **{"next.reward": [0.5] * 3})
        state(folder, {"next.reward": {"dtype": "float32", "shape": [1]}})
    data = dt.load(folders[:2], task=make)
    assert list(data.column_names.values()) == [["a", "b"], ["a", "b"]]
    assert [each.observations[2].tolist() for each in data] == [[2, 1], [1, 2]]
    assert [each.actions[0].tolist() for each in data] == [[0, 1], [1, 0]]
    with pytest.raises(dt.DtkitError, match="Mixed columns"):
        dt.load(folders, task=make)


def test_an_episode_keeps_its_tasks(robot):
    pq.write_table(
        pa.table({"task_index": [1, 0], "__index_level_0__": ["pour", "lift"]}), robot / "meta/tasks.parquet"
    )
    assert {(each.task, each.masks) for each in dt.load(robot)} == {("lift", ())}
    put(robot / STEPS, task_index=[0] * 5 + [1] * 9 + [0] * 2)
    assert [each.task for each in dt.load(robot)] == ["lift", "pour", "pour; lift"]
    assert [each.name for each in dt.load(robot, mask="task_0")] == ["episode_0", "episode_2"]


def test_other_column_names_rates_and_storage_are_named(robot, tmp_path):
    state(slower := write_lerobot(tmp_path / "slower", "v3.0"), fps=10)
    with pytest.raises(dt.DtkitError, match=r"30.*10"):
        dt.load([robot, slower])
    for old, new in [(STATE, "state"), (CAMERA, "top"), ('"action"', '"actions"')]:
        (robot / "meta/info.json").write_text((robot / "meta/info.json").read_text().replace(old, new))
    pq.write_table(pq.read_table(robot / STEPS).rename_columns({STATE: "state", "action": "actions"}), robot / STEPS)
    with pytest.raises(dt.DtkitError, match="state, actions, top"):
        dt.load(robot)
    assert dt.load(robot, keys="state")[1].observations[0].tolist() == [5, 1]
    state(robot, storage_format="lance")
    with pytest.raises(dt.DtkitError, match="stored as lance"):
        dt.load(robot)


def in_minari(space, observations, acts_in=None, actions=None, kind="hdf5"):
    """One episode of three steps."""
    ends = np.zeros(3, bool)
    arrays = {"actions": np.zeros((3, 1), np.float32) if actions is None else actions, "rewards": np.zeros(3)}
    buffer = minari.data_collector.EpisodeBuffer(
        observations=observations, terminations=ends, truncations=ends, **arrays
    )
    about = {"observation_space": space, "action_space": acts_in or spaces.Box(-1, 1, (1,)), "data_format": kind}
    name = f"readers/made-v{len(minari.list_local_datasets())}"
    return minari.create_dataset_from_buffers(name, [buffer], **about).storage.data_path


def in_zarr(folder, pictures):
    store = zarr.open_group(str(folder / "store"), mode="w", zarr_format=2)
    store["data/state"] = store["data/action"] = np.ones((4, 2))
    store["meta/episode_ends"] = np.array([2, 4])
    store.create_array("data/top", data=pictures, chunks=(1, *pictures.shape[1:]))
    return folder / "store"


def stored_in(kind, folder, picture):
    pictures = np.array([picture] * 4)
    if kind == "zarr":
        return in_zarr(folder, pictures)
    if kind == "minari":
        return in_minari(spaces.Dict(top=spaces.Box(0, 254, picture.shape, picture.dtype)), {"top": pictures})
    return write_demos(folder / "a.hdf5", [{"obs/top": pictures, "actions": np.ones((4, 2)), "rewards": np.ones(4)}])


@pytest.mark.parametrize("kind", ["zarr", "minari", "robomimic"])
@pytest.mark.parametrize(
    ("shape", "level"),
    [
        *[(shape, np.uint8(102)) for shape in [(32, 32), (1, 32, 32), (3, 32, 32), (32, 32, 4)]],
        ((32, 32, 3), np.float32(0.4)),
    ],
)
def test_every_kind_of_picture_keeps_its_level(tmp_path, kind, shape, level):
    data = dt.load(stored_in(kind, tmp_path, np.full(shape, level)), task="custom", keys="top")
    assert (data.pictures(0, 1)["top"] == 102).all() and data[0].observations.size == 0


@pytest.mark.parametrize("kind", ["zarr", "minari", "robomimic"])
@pytest.mark.parametrize("depth", [np.full((32, 32, 1), 2, np.float32), np.full((32, 32), 200, np.uint16)])
def test_depth_is_refused_by_name(tmp_path, kind, depth):
    with pytest.raises(dt.DtkitError, match=r"top holds .*depth"):
        dt.load(stored_in(kind, tmp_path, depth), task="custom", keys="top")


def test_zarr_floats_are_bytes_in_a_dark_episode_too_and_unwritten_chunks_are_blank(tmp_path):
    pictures = np.float32([0, 1, 200, 200]).reshape(4, 1, 1, 1) * np.ones((32, 32, 3), np.float32)
    with pytest.warns(match="blank pictures"):
        data = dt.load(in_zarr(tmp_path, pictures), task="custom", keys="top")
    assert [data.pictures(*divmod(step, 2))["top"].mean() for step in range(4)] == [0, 1, 200, 200]
    (tmp_path / "store/data/state").rename(tmp_path / "store/data/obs")
    with pytest.raises(dt.DtkitError, match="data/action, data/obs, data/top"):
        dt.load(tmp_path / "store", task="custom")


def test_pictures_that_no_camera_holds_are_refused(tmp_path):
    stack = spaces.Box(0, 255, (2, 32, 32, 3), np.uint8)
    with pytest.raises(dt.DtkitError, match="stacked or nested pictures"):
        dt.load(in_minari(stack, np.zeros((4, *stack.shape), np.uint8)))
    with pytest.raises(dt.DtkitError, match="are pictures"):
        dt.load(write_d4rl(tmp_path / "a.hdf5", observations=np.zeros((12, 32, 32, 3), np.uint8)), task="custom")


def test_both_arms_keep_the_papers_inputs(tmp_path):
    parts = ("eef_pos", "eef_quat", "gripper_qpos", "joint_vel")
    demo = {f"obs/robot{arm}_{part}": np.ones((3, 2)) for arm in "01" for part in parts}
    demo |= {"obs/object": np.ones((3, 2)), "actions": np.ones((3, 14)), "rewards": np.zeros(3)}
    data = dt.load(write_demos(tmp_path / "two.hdf5", [demo], "TwoArmLift"))
    assert data.keys[3:] == ("object", "robot1_eef_pos", "robot1_eef_quat", "robot1_gripper_qpos")


@pytest.mark.parametrize("kind", ["hdf5", "arrow"])
def test_minaris_choices_are_read_as_gymnasium_flattens_them(kind):
    several = spaces.MultiDiscrete([2, 3], start=[-1, 4])
    seen = {"several": np.array([[-1, 4], [0, 6], [0, 5], [0, 5]]), "words": ["a", "b", "c", "d"]}
    space = spaces.Dict(several=several, words=spaces.Text(3))
    folder = in_minari(space, seen, spaces.Discrete(3, start=-1), np.array([-1, 0, 1]), kind)
    with pytest.raises(dt.DtkitError, match="words is a Text space"):
        dt.load(folder)
    (episode,) = dt.load(folder, keys="several")
    assert episode.observations.tolist() == [spaces.flatten(several, row).tolist() for row in seen["several"][:3]]
    assert episode.actions.tolist() == [-1, 0, 1]


@pytest.mark.parametrize("space", [spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2), spaces.Box(0, 1, (2,), int)])
def test_minaris_several_choices_are_refused(space):
    with pytest.raises(dt.DtkitError, match=f"acts in a {type(space).__name__}"):
        dt.load(in_minari(spaces.Box(0, 1), np.zeros((4, 1), np.float32), space, np.ones((3, 2), space.dtype)))


def restated(name, env, **changes):
    folder = make_minari(f"readers/{name}-v0", env).storage.data_path
    metadata = json.loads((folder / "metadata.json").read_text())
    metadata["env_spec"] = json.dumps(json.loads(metadata["env_spec"]) | changes)
    (folder / "metadata.json").write_text(json.dumps(metadata))
    return folder


def test_naming_a_family_vouches_for_wrappers_and_never_changes_the_version():
    wrapper = {"name": "Monitor", "entry_point": "elsewhere:Monitor", "kwargs": None}
    folder = restated("watched", "Hopper-v5", additional_wrappers=[wrapper], max_episode_steps=50)
    assert not dt.load(folder).spec.task.engines
    spec = dt.load(folder, task="hopper").spec
    assert (spec.task.env, spec.horizon) == ("Hopper-v5", 50)
    with pytest.raises(dt.DtkitError, match="Hopper-v9 in a form"):
        dt.load(restated("future", "Hopper-v5", id="Hopper-v9"), task="hopper")


def test_a_stored_option_may_be_a_word_and_never_a_path():
    data = dt.load(restated("lake", "FrozenLake8x8-v1", id="FrozenLake-v1"))
    assert dt.make_env(data.spec).unwrapped.nrow == 8
    for index, options in enumerate([{"xml_file": "hopper"}, {"xml_file": ["a"]}, {"map_name": "../a"}]):
        assert not dt.load(restated(f"path{index}", "Hopper-v5", kwargs=options)).spec.task.engines
