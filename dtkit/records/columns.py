"""What the columns of an observation and an action mean. A task, a reader or a user declares it. Nothing guesses it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from dtkit.support.errors import DtkitError, check_choice, check_count

Layout = tuple[tuple[str, int], ...]  # the key and size of each array of an observation, in order

FLAT = "flat"  # robomimic's key for an observation that is one array
ACTION = "/action"  # no observation's key has a slash

# Each kind with its size, where that is fixed. docs/columns.md says what each allows.
OBSERVATION_KINDS = {
    "number": None,
    "scalar": None,
    "position": None,
    "quaternion": 4,
    "planar pose": 3,
    "local position": 3,
    "local quaternion": 4,
}
ACTION_KINDS = {"number": None, "rate": None, "target": None, "switch": None, "move": 3, "turn": 3}
FOR_KINDS = {"target": "position", "move": "position", "turn": "quaternion"}  # what such an action acts on
SECTIONS = ("observation", "action", "mirror", "frame")


class Part(NamedTuple):
    """Neighbouring columns that mean one thing."""

    key: str  # the array that holds them
    name: str
    kind: str
    size: int
    of: str = ""  # the part of the observation that a target, a move or a turn is for
    scale: float = 0  # of a move or a turn: what an action of 1 asks for, in the position's units or in radians


@dataclass(frozen=True)
class Columns:
    """A key's parts lie in order and fill it. A key with no parts holds numbers of unknown meaning."""

    parts: tuple[Part, ...] = ()
    mirror: tuple[float, ...] = ()  # the task is symmetric about a line through this x and y, across this angle
    frame: tuple[str, ...] = ()  # the names of an object's position and quaternion

    @classmethod
    def declare(cls, given: Any, sizes: Mapping[str, int] | None = None) -> Self:
        """From `columns=` as users write it. `sizes` are those of the data's keys and its action."""
        _check_mapping(given, "columns=")
        for section in given:
            check_choice("section of columns=", section, SECTIONS)
        by_key = given.get("observation", {})
        _check_mapping(by_key, "The observation in columns=")
        if by_key and sizes and FLAT in sizes:
            by_key = {FLAT: by_key}
        if "action" in given:
            by_key = {**by_key, ACTION: given["action"]}
        parts = [part for key, value in by_key.items() for part in _parts(key, value, sizes)]
        return cls(tuple(parts), _mirror(given.get("mirror", ())), _frame(given.get("frame", ())))

    @classmethod
    def unknown(cls, layout: Layout) -> Self:
        return cls(tuple(Part(key, key, "number", size) for key, size in layout))

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        return cls(tuple(Part(*part) for part in stored["parts"]), tuple(stored["mirror"]), tuple(stored["frame"]))

    def __or__(self, other: "Columns") -> "Columns":
        """With the other's parts, for each key that it declares."""
        kept = (part for part in self.parts if not other.of_key(part.key))
        return Columns((*kept, *other.parts), other.mirror or self.mirror, other.frame or self.frame)

    @property
    def layout(self) -> Layout:
        keys = dict.fromkeys(part.key for part in self.parts if part.key != ACTION)
        return tuple((key, sum(part.size for part in self.of_key(key))) for key in keys)

    def of_key(self, key: str) -> list[Part]:
        return [part for part in self.parts if part.key == key]

    def placed(self, slices: Mapping[str, slice]) -> Iterator[tuple[Part, int]]:
        """The parts of those keys, each with its first column in a row that holds the keys there."""
        for key, where in slices.items():
            start = where.start or 0
            for part in self.of_key(key):
                yield part, start
                start += part.size

    def names(self, key: str, size: int) -> list[str]:
        """One for each of a key's columns."""
        parts = self.of_key(key) or [Part(key, key.removeprefix("/"), "number", size)]
        return [part.name + f"[{index}]" * (part.size > 1) for part in parts for index in range(part.size)]

    def check(self) -> None:
        """That the parts which refer to others can find them."""
        known = {
            part.name: (part.kind, part.size) for part in self.parts if part.key != ACTION and part.kind != "number"
        }
        for part in (part for part in self.parts if part.of):
            kind = FOR_KINDS[part.kind]
            size = OBSERVATION_KINDS[kind] or part.size
            if known.get(part.of) != (kind, size):
                raise DtkitError(f"columns=: {part.name} is for {part.of}, so declare that a {kind} of size {size}.")
        actions = [part.kind for part in self.of_key(ACTION)]
        changes = [kind for kind in actions if kind in ("move", "turn")]
        if changes and not changes == actions[:2] == ["move", "turn"]:
            raise DtkitError("columns=: a hand's action begins with one move, then one turn. Declare others as rates.")
        if self.frame and [known.get(name) for name in self.frame] != [("position", 3), ("quaternion", 4)]:
            raise DtkitError(f"columns=: the frame names {self.frame}, so declare those a position and a quaternion.")
        if self.mirror and not (self.frame or any(part.kind == "planar pose" for part in self.parts)):
            raise DtkitError("columns=: a mirror reflects an object, so declare that object's planar pose or frame.")


def _check_mapping(given: Any, what: str) -> None:
    if not isinstance(given, Mapping):
        raise DtkitError(f"{what} takes a dict, such as {{'action': {{'speed': ('rate', 2)}}}}, not {given!r:.80}.")


def _mirror(given: Any) -> tuple[float, ...]:
    if not (isinstance(given, Sequence) and len(given) in (0, 3) and all(isinstance(n, int | float) for n in given)):
        raise DtkitError(f"columns=: a mirror is an x, a y and an angle, not {given!r:.80}.")
    return tuple(map(float, given))


def _frame(given: Any) -> tuple[str, ...]:
    if not (isinstance(given, list | tuple) and len(given) in (0, 2)):
        raise DtkitError(f"columns=: a frame is the names of a position and a quaternion, not {given!r:.80}.")
    return tuple(map(str, given))


def _part(key: str, name: str, given: Any, usual_size: int) -> Part:
    """A size alone, a kind alone, or a kind with its size, what it is for and its scale."""
    if isinstance(given, str):
        given = [given]
    kind, *rest = given if isinstance(given, Sequence) and given else ("number", given)
    kinds = ACTION_KINDS if key == ACTION else OBSERVATION_KINDS
    check_choice(f"kind for {name}", kind, kinds)
    part = Part(key, str(name), kind, *rest[:3] or [kinds[kind] or usual_size])
    check_count(f"columns=: the size of {name}", part.size)
    if part.size != (kinds[kind] or part.size):
        raise DtkitError(f"columns=: a {kind} has {kinds[kind]} numbers, and {name} has {part.size}.")
    if kind in ("move", "turn"):
        if not (len(rest) == 3 and isinstance(part.scale, int | float) and 0 < part.scale < math.inf):
            raise DtkitError(f"columns=: {name} takes a kind, a size, what it changes and a scale, not {given!r:.80}.")
    elif len(rest) > 1 + (kind == "target"):
        raise DtkitError(f"columns=: {name} takes a kind, a size and, for a target, its position, not {given!r:.80}.")
    return part


def _parts(key: str, given: Any, sizes: Mapping[str, int] | None) -> list[Part]:
    label = key.removeprefix("/")
    if sizes:
        check_choice("key in columns=", key, sizes)
    if isinstance(given, Mapping):
        parts = [_part(key, name, each, 1) for name, each in given.items()]
    else:
        parts = [_part(key, label, given, sizes[key] if sizes else 1)]
    total = sum(part.size for part in parts)
    if sizes and total != sizes[key]:
        label = "the observation" if key == FLAT else label
        raise DtkitError(f"columns=: {label} has {sizes[key]} numbers, and its parts have {total}. Name them all.")
    return parts
