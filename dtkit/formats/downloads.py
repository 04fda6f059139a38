"""The official datasets, fetched once into the cache."""

import hashlib
import json
import os
import re
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from dtkit.errors import DtkitError, NoDownload, check_choice
from dtkit.files import cache_folder

D4RL_MIRROR = "imone/D4RL"  # on Hugging Face. D4RL's own host is often down, and serves plain http.
D4RL_URL = "http://rail.eecs.berkeley.edu/datasets/offline_rl/gym_mujoco_v2"
PUSHT = "diffusion-policy/pusht"
PUSHT_URL = "https://diffusion-policy.cs.columbia.edu/data/training/pusht.zip"
ROBOMIMIC_PARTS = {"lift": ("ph", "mh", "mg"), "can": ("ph", "mh", "mg"), "square": ("ph", "mh"), "tool_hang": ("ph",)}
ROBOMIMIC = [
    f"robomimic/{task}-{part}"
    for task, parts in ROBOMIMIC_PARTS.items()
    for part in (*parts, "all")
    if len(parts) > 1 or part != "all"
]
D4RL = [
    f"d4rl/{task}-{kind}-v2"
    for task in ("hopper", "walker2d", "halfcheetah")
    for kind in ("random", "medium", "medium-replay", "medium-expert", "expert")
]
# What stands in for each generated dataset when official data is asked for.
OFFICIAL = {f"{task}-mixed": f"robomimic/{task}-all" for task in ("lift", "can", "square")} | {
    f"{task}-mixed": f"d4rl/{task}-medium-v2" for task in ("hopper", "walker2d")
}
NAMES = (*ROBOMIMIC, *D4RL, PUSHT)
LEROBOT = re.compile(r"lerobot/(?:(\w[\w.-]*)/)?(\w[\w.-]*)")
MINARI = re.compile(r"minari/([\w-]+)((?:/[\w-]+)*-v\d+)")


def _refuse_web_page(path: Path) -> None:
    """Proxies and tired hosts answer with a page, and call it a success."""
    with path.open("rb") as file:
        is_page = file.read(512).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")
    if is_page:
        path.unlink()
        raise OSError("the host sent a web page in its place")


def _fetch(name: str, path: Path, address: str, download: Callable[[], object]) -> Path:
    if not path.exists():
        try:
            download()
            _refuse_web_page(path)
        except Exception as error:  # each client has its own family of network errors
            similar = [each for each in OFFICIAL if each.removesuffix("-mixed") in name]
            instead = f", or use the generated {similar[0]}, which needs no network" if similar else ""
            raise NoDownload(
                f"Could not download {name} from {address} ({type(error).__name__}: {error}). "
                f"Try again, or put that file at {path}{instead}."
            ) from error
    return path


def _from_hub(name: str, repository: str, file: str, folder: Path | None = None) -> Path:
    import huggingface_hub as hub

    top = folder or cache_folder() / "downloads" / repository
    place: dict[str, Any] = {"repo_type": "dataset", "endpoint": os.environ.get("HF_ENDPOINT")}

    def download() -> None:
        published = hub.get_hf_file_metadata(hub.hf_hub_url(repository, file, **place)).etag or ""
        with tempfile.TemporaryDirectory(dir=top) as scratch:  # a file counts only once it is checked
            path = Path(hub.hf_hub_download(repository, file, local_dir=scratch, **place))
            with path.open("rb") as content:  # a large file's tag is its SHA-256
                if len(published) == 64 and hashlib.file_digest(content, "sha256").hexdigest() != published:
                    raise OSError("its checksum is not the published one")
            path.replace(top / file)

    with suppress(OSError):  # the download then says so
        (top / file).parent.mkdir(parents=True, exist_ok=True)
    return _fetch(name, top / file, f"the Hugging Face dataset {repository}, file {file}", download)


def robomimic_files(name: str) -> list[Path]:
    check_choice("robomimic dataset", name, ROBOMIMIC)
    task, wanted = name.removeprefix("robomimic/").split("-")
    parts = [part for part in ROBOMIMIC_PARTS[task] if wanted in (part, "all")]
    files = [f"v1.5/{task}/{part}/low_dim{'_sparse' * (part == 'mg')}_v15.hdf5" for part in parts]
    return [_from_hub(name, "robomimic/robomimic_datasets", file) for file in files]


def _from_url(name: str, url: str, path: Path) -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    loud = not os.environ.get("DTKIT_QUIET")
    return _fetch(name, path, url, lambda: pooch.retrieve(url, None, path.name, path.parent, progressbar=loud))


def d4rl_file(name: str) -> Path:
    check_choice("D4RL dataset", name, D4RL)
    file = name.removeprefix("d4rl/").removesuffix("-v2").replace("-", "_") + "-v2.hdf5"
    path = cache_folder() / "downloads" / "d4rl" / file
    with suppress(NoDownload):
        return _from_hub(name, D4RL_MIRROR, file, path.parent)
    return _from_url(name, f"{D4RL_URL}/{file}", path)


def pusht_store() -> Path:
    folder = cache_folder() / "downloads" / "diffusion-policy"
    store = folder / "pusht_cchi_v7_replay.zarr"
    if not store.exists():
        archive = _from_url(PUSHT, PUSHT_URL, folder / "pusht.zip")
        try:
            with zipfile.ZipFile(archive) as file, tempfile.TemporaryDirectory(dir=folder) as unpacked:
                file.extractall(unpacked)
                next(Path(unpacked).rglob(store.name)).rename(store)
        except (zipfile.BadZipFile, StopIteration) as error:
            archive.unlink()
            raise DtkitError(f"{PUSHT_URL} did not give an archive of {store.name}. Try again.") from error
    return store


def minari_folder(name: str) -> Path:
    """Minari's own store comes first. Downloads go file by file, since Minari trusts a half-filled folder."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    if (local := root / name.removeprefix("minari/") / "data").is_dir():
        return local
    if not (match := MINARI.fullmatch(name)):
        raise DtkitError(f"{name} is not in {root}. A Minari name looks like minari/mujoco/hopper/medium-v0.")
    repository, folder = f"farama-minari/{match[1]}", f"{match[2][1:]}/data"
    path = _from_hub(name, repository, f"{folder}/metadata.json")
    metadata = json.loads(path.read_bytes())
    kind = metadata.get("data_format", "hdf5")
    check_choice("Minari format", kind, ("hdf5", "arrow", "parquet"))
    parts = (f"{index}/part-0.{kind}" for index in range(metadata.get("total_episodes", 0)))
    for file in ["main_data.hdf5"] if kind == "hdf5" else parts:
        _from_hub(name, repository, f"{folder}/{file}")
    return path.parent


def lerobot_files(name: str) -> Callable[[str], Path]:
    """A function that fetches one file, so that only the chosen cameras' videos are downloaded."""
    if not (match := LEROBOT.fullmatch(name)):
        raise DtkitError(f"A LeRobot name is lerobot/<id>, or lerobot/<owner>/<id> for another's, not {name}.")
    return partial(_from_hub, name, f"{match[1] or 'lerobot'}/{match[2]}")
