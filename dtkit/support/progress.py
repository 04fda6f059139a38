"""Progress bars, and who is there to see them."""

import os
import sys
from typing import Any

from tqdm import tqdm


def _kernel() -> Any:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return getattr(shell, "kernel", None)


def is_watched() -> bool:
    """Whether this is a notebook with someone at it. papermill and nbconvert say that nobody can answer input()."""
    return _kernel() is not None and bool(_kernel().get_parent().get("content", {}).get("allow_stdin", True))


def say(text: str) -> None:
    """Where progress bars go, but in a report it stays with its cell. DTKIT_QUIET=1 hides it."""
    if not os.environ.get("DTKIT_QUIET"):
        print(text, file=sys.stderr if _kernel() is None else sys.stdout, flush=True)


def progress_bar(label: str | None, total: int, unit: str, done: int = 0) -> tqdm:
    """A line of text that clears itself: a widget would leave an error behind it when the page is reloaded.

    No label, or DTKIT_QUIET=1, hides it.
    """
    hidden = label is None or bool(os.environ.get("DTKIT_QUIET"))
    looks = {"desc": label, "total": total, "initial": done, "unit": unit, "leave": False}
    if os.environ.get("DTKIT_REPORT"):  # on the terminal that waits for the report, not in the report
        seconds = 1 if os.isatty(1) else 60  # a log keeps every redrawing
        return tqdm(**looks, disable=hidden, file=sys.__stdout__, mininterval=seconds, delay=seconds)
    if _kernel() is None:
        return tqdm(**looks, disable=hidden, mininterval=0.5)
    return tqdm(**looks, disable=hidden or not is_watched(), file=sys.stdout, mininterval=0.5, delay=1, ncols=72)
