"""Progress bars."""

import os

from tqdm.auto import tqdm


def progress_bar(label: str | None, total: int, unit: str, done: int = 0) -> tqdm:
    """A bar that clears itself. No label, or DTKIT_QUIET=1, hides it."""
    hidden = label is None or bool(os.environ.get("DTKIT_QUIET"))
    return tqdm(desc=label, total=total, initial=done, unit=unit, leave=False, disable=hidden, mininterval=0.5)
