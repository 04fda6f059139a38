"""Where dtkit keeps files, and how it writes them."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import platformdirs
from safetensors import SafetensorError

from dtkit.support.errors import DtkitError

PathLike = str | os.PathLike[str]

_open_drafts: set[Path] = set()


def cache_folder() -> Path:
    return Path(os.environ.get("DTKIT_CACHE") or platformdirs.user_cache_dir("dtkit")).expanduser().absolute()


def shipped(name: str) -> Path:
    """A folder that a wheel holds inside the package, and a checkout beside it."""
    inside = Path(__file__).parents[1] / name
    return inside if inside.is_dir() else inside.parents[1] / name


def anchored(source: Any) -> Any:
    """A path that exists, or a list of them, so that it holds from any folder. A name stays as it is."""
    if isinstance(source, list | tuple):
        return list(map(anchored, source))
    return os.path.abspath(source) if isinstance(source, str | os.PathLike) and os.path.exists(source) else source


def digest(value: object) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a draft to write. It replaces `path` only once it is whole and on disk."""
    path = Path(path).expanduser()
    draft = path.with_name(f".draft-{uuid.uuid4().hex[:8]}{path.suffix}")
    _open_drafts.add(draft)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch()
            mode = draft.stat().st_mode
            yield draft
            draft.chmod(mode)  # safetensors makes its files private
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except (OSError, SafetensorError) as error:
        raise DtkitError(f"Could not write {path}: {error}. Check the folder's free space and permissions.") from error
    finally:
        _open_drafts.discard(draft)


def discard_open_drafts() -> None:
    """For a process that is about to exit without unwinding."""
    for draft in list(_open_drafts):
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Those that a killed process left. Only the folder's one writer may call this."""
    for draft in folder.glob(".draft-*"):
        draft.unlink(missing_ok=True)


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Create and lock a folder, or refuse at once if another process holds it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise DtkitError(f"Another process is writing to {folder}. Wait for it, or choose another folder.") from None
    except OSError as error:
        raise DtkitError(f"Cannot write to the folder {folder}: {error}. Choose another.") from error
    with lock:
        remove_drafts(folder)
        yield


def write_text(path: PathLike, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


def stamp(path: Path) -> str:
    """It changes when the file is touched, and reads none of its bytes."""
    status = path.stat()
    return digest([str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
