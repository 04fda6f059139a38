"""Progress bars."""

import os
import sys

from tqdm import auto, std


def progress_bar(label: str | None, total: int, unit: str, done: int = 0) -> std.tqdm:
    """A bar that clears itself. No label, or DTKIT_QUIET=1, hides it."""
    hidden = label is None or bool(os.environ.get("DTKIT_QUIET"))
    looks = {"desc": label, "total": total, "initial": done, "unit": unit, "leave": False, "disable": hidden}
    if os.environ.get("DTKIT_REPORT"):  # on the terminal that waits for the report, not in the report
        return std.tqdm(**looks, file=sys.__stderr__, mininterval=1 if os.isatty(2) else 30)
    return auto.tqdm(**looks, mininterval=0.5)
