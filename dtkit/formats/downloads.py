"""Fetching a file once into the cache. Each format knows its own addresses."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dtkit.support.errors import NoDownload
from dtkit.support.files import cache_folder

# What stands in for each generated dataset when official data is asked for.
OFFICIAL = {f"{task}-mixed": f"robomimic/{task}-all" for task in ("lift", "can", "square")} | {
    f"{task}-mixed": f"d4rl/{task}-medium-v2" for task in ("hopper", "walker2d")
}


class NotThere(NoDownload):
    """The host answered that it has no such file."""


def kept(*parts: str) -> Path:
    return cache_folder().joinpath("downloads", *parts)


def _status(error: Exception) -> int:
    return getattr(getattr(error, "response", None), "status_code", 0)


@contextmanager
def asking(name: str, address: str, remedy: str) -> Iterator[None]:
    """Every request is made inside this."""
    try:
        if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
            raise ConnectionError("HF_HUB_OFFLINE is set")
        yield
    except Exception as error:  # each client has its own family of network errors
        similar = [each for each in OFFICIAL if each.removesuffix("-mixed") in name]
        instead = f", or use the generated {similar[0]}, which needs no network" if similar else ""
        raise (NotThere if _status(error) == 404 else NoDownload)(
            f"Could not download {name} from {address} ({type(error).__name__}: {error}). "
            f"Try again, or {remedy}{instead}."
        ) from error


@contextmanager
def _arriving(name: str, address: str, path: Path) -> Iterator[Path]:
    """Yield a folder to download into. A file counts only once it is checked."""
    with asking(name, address, f"put that file at {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            yield Path(scratch)
            draft = next(Path(scratch).rglob(path.name))
            with draft.open("rb") as file:  # proxies and tired hosts answer with a page, and call it a success
                if file.read(512).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
                    raise OSError("the host sent a web page in its place")
            draft.replace(path)


def _on_hub(revision: str) -> dict[str, Any]:
    return {"repo_type": "dataset", "revision": revision, "endpoint": os.environ.get("HF_ENDPOINT")}


def published(repository: str, file: str, revision: str) -> Any:
    """Hugging Face's `etag` and `commit_hash` for a file. A busy host is waited for, and an unreachable one is not."""
    import huggingface_hub as hub

    url = hub.hf_hub_url(repository, file, **_on_hub(revision))
    try:
        return hub.get_hf_file_metadata(url)
    except hub.errors.HfHubHTTPError as error:
        if _status(error) < 429:
            raise
    return hub.get_hf_file_metadata(url, retry_on_errors=True)


def from_hub(name: str, repository: str, file: str, folder: Path | None = None, revision: str = "main") -> Path:
    path = (folder or kept(repository)) / file
    if path.exists():
        return path
    import huggingface_hub as hub

    with _arriving(name, f"the Hugging Face dataset {repository}, file {file}", path) as scratch:
        tag = published(repository, file, revision).etag or ""  # a large file's is its SHA-256
        with open(hub.hf_hub_download(repository, file, local_dir=scratch, **_on_hub(revision)), "rb") as content:
            if len(tag) == 64 and hashlib.file_digest(content, "sha256").hexdigest() != tag:
                raise OSError("its checksum is not the published one")
    return path


def from_url(name: str, url: str, path: Path) -> Path:
    if path.exists():
        return path
    import pooch

    pooch.get_logger().setLevel("WARNING")
    with _arriving(name, url, path) as scratch:
        client = pooch.Pooch(scratch, "", {path.name: None}, {path.name: url}, retry_if_failed=2)
        client.fetch(path.name, progressbar=not os.environ.get("DTKIT_QUIET"))
    return path
