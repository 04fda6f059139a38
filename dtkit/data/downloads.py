"""The official datasets, fetched once into the cache."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from dtkit.errors import DtkitError, check_choice
from dtkit.files import cache_folder

D4RL_URL = "http://rail.eecs.berkeley.edu/datasets/offline_rl/gym_mujoco_v2"
ROBOMIMIC_PARTS = {"lift": ("ph", "mh", "mg"), "can": ("ph", "mh", "mg"), "square": ("ph", "mh")}
ROBOMIMIC = [f"robomimic/{task}-{part}" for task, parts in ROBOMIMIC_PARTS.items() for part in (*parts, "all")]
D4RL = [
    f"d4rl/{task}-{kind}-v2"
    for task in ("hopper", "walker2d")
    for kind in ("random", "medium", "medium-replay", "medium-expert", "expert")
]
# What stands in for each generated dataset when official data is asked for.
OFFICIAL = {f"{task}-mixed": f"robomimic/{task}-all" for task in ROBOMIMIC_PARTS} | {
    f"{task}-mixed": f"d4rl/{task}-medium-v2" for task in ("hopper", "walker2d")
}
MINARI = re.compile(r"minari/([\w-]+)((?:/[\w-]+)*-v\d+)")


def _fetch(name: str, path: Path, address: str, download: Callable[[], object]) -> Path:
    if not path.exists():
        try:
            download()
        except Exception as error:  # each client has its own family of network errors
            task = re.search("lift|can|square|hopper|walker2d", name)
            instead = f", or use the generated {task[0]}-mixed, which needs no network" if task else ""
            raise DtkitError(
                f"Could not download {name} from {address} ({type(error).__name__}: {error}). "
                f"Try again, or put that file at {path}{instead}."
            ) from error
    return path


def _from_hub(name: str, repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    folder = cache_folder() / "downloads" / repository
    return _fetch(
        name,
        folder / file,
        f"the Hugging Face dataset {repository}, file {file}",
        lambda: hf_hub_download(
            repository, file, repo_type="dataset", local_dir=folder, endpoint=os.environ.get("HF_ENDPOINT")
        ),
    )


def robomimic_files(name: str) -> list[Path]:
    check_choice("robomimic dataset", name, ROBOMIMIC)
    task, wanted = name.removeprefix("robomimic/").split("-")
    parts = [part for part in ROBOMIMIC_PARTS[task] if wanted in (part, "all")]
    files = [f"v1.5/{task}/{part}/low_dim{'_sparse' * (part == 'mg')}_v15.hdf5" for part in parts]
    return [_from_hub(name, "robomimic/robomimic_datasets", file) for file in files]


def d4rl_file(name: str) -> Path:
    import pooch

    check_choice("D4RL dataset", name, D4RL)
    file = name.removeprefix("d4rl/").removesuffix("-v2").replace("-", "_") + "-v2.hdf5"
    folder, url = cache_folder() / "downloads" / "d4rl", f"{D4RL_URL}/{file}"
    pooch.get_logger().setLevel("WARNING")
    loud = not os.environ.get("DTKIT_QUIET")
    return _fetch(name, folder / file, url, lambda: pooch.retrieve(url, None, file, folder, progressbar=loud))


def minari_folder(name: str) -> Path:
    """Minari's own store comes first. Downloads go file by file, since Minari trusts a half-filled folder."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    if (local := root / name.removeprefix("minari/") / "data").is_dir():
        return local
    if not (match := MINARI.fullmatch(name)):
        raise DtkitError(f"{name} is not in {root}. A Minari name looks like minari/mujoco/hopper/medium-v0.")
    files = (f"{match[2][1:]}/data/{file}" for file in ("metadata.json", "main_data.hdf5"))
    return [_from_hub(name, f"farama-minari/{match[1]}", file) for file in files][0].parent  # noqa: RUF015
