"""Knowing a user's code again, by a short trial of it: what the trial gives, and the code that it runs.

Whatever wraps, registers or imports that code, it is seen when it runs. So is a branch that the trial does not take.
"""

import dis
import json
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from dtkit.support.files import digest

_INSTALLED = (sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))
LIBRARIES = (*_INSTALLED, str(Path(__file__).parents[1]), "<frozen")


def _settings(value: Any) -> Any:
    """What JSON lacks. Arrays and other objects show in the trial's result, if they matter."""
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    is_settings = (is_dataclass(value) and not isinstance(value, type)) or type(value).__name__.endswith("Namespace")
    return getattr(value, "__dict__", None) if is_settings else None


def plain(value: Any) -> str:
    """Its numbers and text."""
    with suppress(TypeError, ValueError):
        return json.dumps(value, default=_settings)
    return ""


def _facts_of(frame: FrameType) -> list[str]:
    """A function's code, its arguments, and the values that it reads from outside."""
    code = frame.f_code
    read = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    values = {name: frame.f_globals.get(name) for name in read} | dict(frame.f_locals)
    facts = [f"{code.co_qualname} {name} {plain(value)}" for name, value in values.items()]
    return [*facts, plain([code.co_qualname, code.co_code.hex(), code.co_consts, code.co_names])]


def _facts(trial: Callable[[], Any]) -> set[str]:
    facts, seen = set(), set()

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and id(frame.f_code) not in seen:
            seen.add(id(frame.f_code))
            if not frame.f_code.co_filename.startswith(LIBRARIES):
                facts.update(_facts_of(frame))

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        results = trial()
    finally:
        sys.setprofile(before)
    return facts | {plain(result) for result in results}


def trial_digest(trial: Callable[[], list[Any]]) -> str:
    """What differs between two trials is left out, such as a first import or an unseeded draw."""
    return digest(sorted(_facts(trial) & _facts(trial)))
