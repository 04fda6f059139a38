"""What the columns of an observation and an action mean. A task, a reader or a user declares it. Nothing guesses it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from dtkit.support.errors import DtkitError, check_choice, check_count

Layout = tuple[tuple[str, int], ...]  # the key and size of each array of an observation, in order

FLAT = "flat"  # robomimic's key for an observation that is one array
ACTION = "/action"  # no observation's key has a slash

# Each kind with its size, where that is fixed. docs/columns.md says what each allows.
OBSERVATION_KINDS = {"number": None, "position": None, "quaternion": 4, "planar pose": 3}
ACTION_KINDS = {"number": None, "rate": None, "target": None, "switch": None}


class Part(NamedTuple):
    """Neighbouring columns that mean one thing."""

    key: str  # the array that holds them
    name: str
    kind: str
    size: int
    of: str = ""  # the position that a target is for


@dataclass(frozen=True)
class Columns:
    """A key's parts lie in order and fill it. A key with no parts holds numbers of unknown meaning."""

    parts: tuple[Part, ...] = ()
    # An x, y and angle of the planar pose. The task is symmetric about the object's y axis when it lies there.
    mirror: tuple[float, ...] = ()

    @classmethod
    def declare(cls, given: Any, sizes: Mapping[str, int] | None = None) -> Self:
        """From `columns=` as users write it. `sizes` are those of the data's keys and its action."""
        _check_mapping(given, "columns=")
        for section in given:
            check_choice("section of columns=", section, ("observation", "action", "mirror"))
        by_key = given.get("observation", {})
        _check_mapping(by_key, "The observation in columns=")
        if by_key and sizes and FLAT in sizes:
            by_key = {FLAT: by_key}
        if "action" in given:
            by_key = {**by_key, ACTION: given["action"]}
        parts = [part for key, value in by_key.items() for part in _parts(key, value, sizes)]
        return cls(tuple(parts), _mirror(given.get("mirror", ())))

    @classmethod
    def unknown(cls, layout: Layout) -> Self:
        return cls(tuple(Part(key, key, "number", size) for key, size in layout))

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        return cls(tuple(Part(*part) for part in stored["parts"]), tuple(stored["mirror"]))

    def __or__(self, other: "Columns") -> "Columns":
        """With the other's parts, for each key that it declares."""
        kept = (part for part in self.parts if not other.of_key(part.key))
        return Columns((*kept, *other.parts), other.mirror or self.mirror)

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
        positions = {part.name: part.size for part in self.parts if part.kind == "position"}
        for part in self.parts:
            if part.of and positions.get(part.of) != part.size:
                raise DtkitError(f"columns=: {part.name} is for {part.of}, so declare that a position of its size.")
        if self.mirror and not any(part.kind == "planar pose" for part in self.parts):
            raise DtkitError("columns=: a mirror is a place of an object, so declare that object's planar pose.")


def _check_mapping(given: Any, what: str) -> None:
    if not isinstance(given, Mapping):
        raise DtkitError(f"{what} takes a dict, such as {{'action': {{'speed': ('rate', 2)}}}}, not {given!r:.80}.")


def _mirror(given: Any) -> tuple[float, ...]:
    if not (isinstance(given, Sequence) and len(given) in (0, 3) and all(isinstance(n, int | float) for n in given)):
        raise DtkitError(f"columns=: a mirror is an x, a y and an angle, not {given!r:.80}.")
    return tuple(map(float, given))


def _part(key: str, name: str, given: Any, usual_size: int) -> Part:
    """A size alone, a kind alone, or a kind with its size and what it is for."""
    if isinstance(given, str):
        given = [given]
    kind, *rest = given if isinstance(given, Sequence) and given else ("number", given)
    kinds = ACTION_KINDS if key == ACTION else OBSERVATION_KINDS
    check_choice(f"kind for {name}", kind, kinds)
    part = Part(key, str(name), kind, *rest[:2] or [kinds[kind] or usual_size])
    check_count(f"columns=: the size of {name}", part.size)
    if part.size != (kinds[kind] or part.size):
        raise DtkitError(f"columns=: a {kind} has {kinds[kind]} numbers, and {name} has {part.size}.")
    if len(rest) > 1 + (kind == "target"):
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
