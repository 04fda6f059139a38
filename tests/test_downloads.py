"""The real download clients, against a server on loopback."""

import hashlib
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import assert_same, chase, make_minari, record, write_d4rl, write_demos, write_lerobot, write_zarr

import dtkit as dt
from dtkit.formats import d4rl, diffusion_policy

HUB = "/datasets/robomimic/robomimic_datasets/resolve/main/v1.5/lift"
PARTS = [f"{HUB}/ph/low_dim_v15.hdf5", f"{HUB}/mh/low_dim_v15.hdf5", f"{HUB}/mg/low_dim_sparse_v15.hdf5"]
MIRRORED = "/datasets/imone/D4RL/resolve/main/hopper_medium-v2.hdf5"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        if self.server.busy:
            self.server.busy -= 1
            self.send_error(429)
            return b""
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 403 if self.server.fault == "forbidden" else 200)
        self.send_header("Content-Length", len(body or b""))
        self.send_header("ETag", hashlib.sha256((body or b"") + b"x" * (self.server.fault == "altered")).hexdigest())
        self.send_header("X-Repo-Commit", self.server.commit)
        self.end_headers()
        return body or b""

    def do_GET(self):
        body = self.do_HEAD()
        self.wfile.write(body[: len(body) // 2] if self.server.fault == "cut short" else body)

    def log_message(self, *words):
        pass


def pushed(folder, *revisions):
    files = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return {f"/datasets/lerobot/toy/resolve/{each}/{name}": body for each in revisions for name, body in files.items()}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    served = dict.fromkeys(PARTS, write_demos(folder / "lift.hdf5", [record("Lift")], "Lift").read_bytes())
    served[MIRRORED] = write_d4rl(folder / "hopper.hdf5").read_bytes()
    for path in make_minari("served/medium-v0", "Hopper-v5").storage.data_path.iterdir():
        served[f"/datasets/farama-minari/mujoco/resolve/main/hopper/medium-v0/data/{path.name}"] = path.read_bytes()
    write_zarr(folder / "pusht" / "pusht_cchi_v7_replay.zarr", dt.collect("pusht", chase, 2, horizon=9))
    served["/pusht.zip"] = Path(shutil.make_archive(folder / "archive", "zip", folder, "pusht")).read_bytes()
    return served | pushed(write_lerobot(folder / "robot", "v3.0"), "v3.0", "0" * 40)


@pytest.fixture
def server(files, empty_cache, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.fault, address = files.copy(), None, f"http://127.0.0.1:{server.server_port}"
        server.busy, server.commit = 0, "0" * 40
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("HF_LEROBOT_HOME", str(empty_cache / "lerobot"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(d4rl, "URL", address)
        monkeypatch.setattr(diffusion_policy, "URL", f"{address}/pusht.zip")
        monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the clients' retries
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


NAMES = {"robomimic/lift-all": 3, "d4rl/hopper-medium-v2": 2, "minari/mujoco/hopper/medium-v0": 2}


@pytest.mark.parametrize("fault", ["forbidden", "cut short", "altered"])
@pytest.mark.parametrize("name", NAMES)
def test_a_failed_download_says_what_to_do_and_is_not_trusted_later(server, name, fault):
    server.fault = fault
    with pytest.raises(dt.DtkitError, match=r"(?s)put that file at .*generated (lift|hopper)-mixed"):
        dt.load(name)
    server.fault = None
    assert len(dt.load(name)) == NAMES[name]
    server.files.clear()
    assert len(dt.load(name)) == NAMES[name]


def test_all_needs_every_part_and_takes_one_put_in_place_by_hand(server):
    missing = server.files.pop(PARTS[2])
    with pytest.raises(dt.DtkitError, match="mg/low_dim_sparse_v15") as refusal:
        dt.load("robomimic/lift-all")
    with open(str(refusal.value).partition("put that file at ")[2].partition(", or use")[0], "wb") as file:
        file.write(missing)
    data = dt.load("robomimic/lift-all")
    assert [each.quality for each in data] == ["proficient", "multi-operator", "machine"]
    assert {each.origin for each in data} == {"robomimic"}


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(dt.DtkitError, match=r"lift-mixed.*robomimic/square-mh"):
        dt.load("robomimic/square-mg")


def test_pusht_is_unpacked_once_and_an_error_page_is_not_kept(server):
    archive, server.files["/pusht.zip"] = server.files["/pusht.zip"], b"<html>Try later</html>"
    with pytest.raises(dt.DtkitError, match="web page"):
        dt.load("diffusion-policy/pusht")
    server.files["/pusht.zip"] = archive
    assert dt.load("diffusion-policy/pusht").task == "pusht"
    server.files.clear()
    assert [each.origin for each in dt.load("diffusion-policy/pusht")] == ["diffusion-policy"] * 2


def test_d4rls_own_host_stands_in_for_the_mirror_and_neither_may_send_a_page(server):
    file = server.files[MIRRORED]
    server.files[MIRRORED] = server.files["/hopper_medium-v2.hdf5"] = b"\n<!DOCTYPE html>Busy"
    with pytest.raises(dt.DtkitError, match="web page"):
        dt.load("d4rl/hopper-medium-v2")
    server.files["/hopper_medium-v2.hdf5"] = file
    assert len(dt.load("d4rl/hopper-medium-v2")) == 2


def test_a_lerobot_dataset_downloads_only_the_videos_that_are_chosen(server, empty_cache):
    assert len(dt.load("lerobot/toy")) == 3 and not list(empty_cache.rglob("*.mp4"))
    assert dt.load("lerobot/toy", keys="observation.images.top").pictures(2, 0)


def test_a_later_camera_comes_from_the_commit_of_the_first_load(server, tmp_path):
    first = dt.load("lerobot/toy")
    server.commit = "1" * 40
    server.files |= pushed(write_lerobot(tmp_path / "later", "v3.0", [9]), "v3.0", "main", server.commit)
    seen = dt.load("lerobot/toy", keys="observation.images.top")
    assert seen.pictures(2, 3)["observation.images.top"].mean() == pytest.approx(150, abs=3)
    server.fault = "forbidden"  # nothing is asked twice, not even for the files that are absent
    assert_same(dt.load("lerobot/toy"), first)
    assert first[0].source == "lerobot/toy"


@pytest.mark.parametrize("revision", ["v2.1", "main"])
def test_an_older_tag_or_none_is_read_and_files_cached_by_0_3_are_not(server, empty_cache, tmp_path, revision):
    write_lerobot(empty_cache / "downloads/lerobot/toy", "v2.1", [3, 3])
    server.files = pushed(write_lerobot(tmp_path / "robot", "v2.1", [4]), revision, server.commit)
    assert len(dt.load("lerobot/toy")) == 1


def test_lerobots_own_store_comes_first(server, empty_cache):
    write_lerobot(empty_cache / "lerobot/lerobot/toy", "v3.0", [4])
    assert len(dt.load("lerobot/toy")) == 1


@pytest.mark.parametrize("name", ["lerobot/toy", "d4rl/hopper-medium-v2", "diffusion-policy/pusht"])
def test_offline_asks_no_host_and_a_busy_host_is_asked_again(server, monkeypatch, name):
    server.busy = 2
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(dt.DtkitError, match="HF_HUB_OFFLINE"):
        dt.load(name)
    assert server.busy == 2
    monkeypatch.delenv("HF_HUB_OFFLINE")
    count = len(dt.load(name))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert len(dt.load(name)) == count
