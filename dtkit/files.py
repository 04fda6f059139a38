"""Where dtkit keeps files, and how it writes them."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from safetensors import SafetensorError

from dtkit.errors import DtkitError

PathLike = str | os.PathLike[str]


def cache_folder() -> Path:
    return Path(os.environ.get("DTKIT_CACHE") or platformdirs.user_cache_dir("dtkit")).expanduser().absolute()


def digest(value: object) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a draft to write. It replaces `path` only once it is whole and on disk."""
    path = Path(path).expanduser()
    draft = path.with_name(f".draft-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except (OSError, SafetensorError) as error:
        raise DtkitError(f"Could not write {path}: {error}. Check the folder's free space and permissions.") from error


def write_text(path: PathLike, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")
