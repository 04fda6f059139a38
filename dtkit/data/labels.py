"""Labels: a person's judgement of episodes, in a CSV that a spreadsheet can edit. docs/real-arm.md has its form."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dtkit.data.arrays import judged
from dtkit.records.episodes import Episode, Mark
from dtkit.support.errors import DtkitError, check_choice
from dtkit.support.files import atomic

COLUMNS = ("episode", "label", "start", "stop")
OUTCOMES = ("success", "failure")
LABELS = (*OUTCOMES, "bad", "takeover")
MAX_BYTES = 2**24


class Sheet(NamedTuple):
    """A file's cells and the way it was saved, so that writing it back keeps a user's notes and settings."""

    header: list[str]
    rows: list[list[str]]
    delimiter: str = ","
    encoding: str = "utf-8"

    def cells(self, row: list[str]) -> list[str]:
        """Those of `COLUMNS`."""
        named = {name.strip().lower(): cell.strip() for name, cell in zip(self.header, row, strict=False)}
        return [named.get(name, "") for name in COLUMNS]


def read_sheet(path: Path) -> Sheet:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DtkitError(f"{path} is larger than {MAX_BYTES // 2**20} MiB, the limit for labels.")
        content = path.read_bytes()
        encoding = json.detect_encoding(content)
        text = content.decode(encoding, "surrogateescape").lstrip()
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
        header, *rows = list(reader) or [list(COLUMNS)]
    except (OSError, ValueError, csv.Error) as error:
        raise DtkitError(f"The labels {path} cannot be read ({error}). Give a CSV file.") from error
    names = [name.strip().lower() for name in header]
    if any(names.count(name) != 1 for name in COLUMNS):
        raise DtkitError(f"{path} must be a CSV that begins with the columns {', '.join(COLUMNS)}, not {header!r:.80}.")
    return Sheet(header, rows, delimiter, encoding)


def write_sheet(path: Path, sheet: Sheet) -> None:
    with atomic(path) as draft, draft.open("w", encoding=sheet.encoding, errors="surrogateescape", newline="") as file:
        csv.writer(file, delimiter=sheet.delimiter).writerows([sheet.header, *sheet.rows])


def _whole(cell: str) -> int | None:
    """A spreadsheet may write 12 as 12.0."""
    found = re.fullmatch(r"([-+]?[0-9]{1,18})([.,]0{1,2})?", cell)
    return int(found[1]) if found else None


class Finder:
    """From the `episode` of a row to its place in the data, and back."""

    def __init__(self, episodes: Sequence[Episode]) -> None:
        self.episodes = episodes
        self.places: dict[str, list[int]] = defaultdict(list)
        for place, episode in enumerate(episodes):
            self.places[episode.name].append(place)
            self.places[f"{episode.source}/{episode.name}"].append(place)

    def place(self, cell: str) -> int:
        places = self.places.get(cell, []) if cell else []
        if len(places) > 1:
            raise DtkitError(f"{len(places)} episodes are called {cell}. Say which, as in {self.cell(places[0])}.")
        place = places[0] if places else _whole(cell)
        if place is None or place not in range(len(self.episodes)):
            raise DtkitError(
                f"The data has no episode {cell!r}. Give a name from data.table(), or a place from 0 to "
                f"{len(self.episodes) - 1}."
            )
        return place

    def cell(self, place: int) -> str:
        """A name outlasts new episodes. One that a spreadsheet could take for a formula or a number is not used."""
        episode = self.episodes[place]
        for name in (episode.name, f"{episode.source}/{episode.name}"):
            if len(self.places[name]) == 1 and re.fullmatch(r"[^\W\d][\w./-]*|\w[\w .-]*/[^\W\d][\w.-]*", name):
                return name
        return str(place)


def mark_of(label: str, start: str, stop: str, steps: int) -> Mark:
    """From a row's cells."""
    check_choice("label", label := label.lower(), LABELS)
    for cell in filter(None, (start, stop)):
        if _whole(cell) is None:
            raise DtkitError(f"start and stop are whole numbers of steps, or empty, not {cell!r}.")
    stretch = range(steps)[_whole(start) : None if label == "success" else _whole(stop)]
    if not stretch:
        raise DtkitError(f"The episode has {steps} steps, and none lies from {start or 0} to {stop or 'its end'}.")
    if label == "failure" and len(stretch) < steps:
        raise DtkitError("A failure is of a whole episode. Leave start and stop empty, or label that stretch bad.")
    if label == "success":
        moment = stretch[0] if start else stretch[-1]
        return Mark(label, moment, moment + 1)
    return Mark(label, stretch.start, stretch.stop)


def marks_in(sheet: Sheet, episodes: Sequence[Episode], path: Path) -> dict[int, tuple[int, Mark]]:
    """For each row that is not blank, by its index: the place of its episode, and its mark."""
    finder, found = Finder(episodes), {}
    outcomes: dict[int, Mark] = {}
    for index, row in enumerate(sheet.rows):
        episode, label, start, stop = sheet.cells(row)
        if not (label or start or stop):  # an episode that is listed, and has yet to be judged
            continue
        try:
            place = finder.place(episode)
            mark = mark_of(label, start, stop, len(episodes[place]))
            if mark.label in OUTCOMES and outcomes.setdefault(place, mark) != mark:
                raise DtkitError(f"An earlier row gives episode {episode} another outcome. Keep one of them.")
        except DtkitError as error:
            raise DtkitError(f"{path}, row {index + 2}: {error}") from None
        found[index] = place, mark
    return found


def labelled(episodes: Sequence[Episode], path: Path, has_simulator: bool) -> list[Episode]:
    """Where a simulator has judged an episode, its label must agree, since rollouts are judged by the simulator."""
    has_rewards = any(episode.has_rewards for episode in episodes)
    result = list(episodes)
    for place, mark in marks_in(read_sheet(path), episodes, path).values():
        episode, kept = result[place], set(result[place].marks)
        if mark.label in OUTCOMES and has_simulator and episodes[place].is_labelled:
            if episode.success != (mark.label == "success"):
                raise DtkitError(
                    f"{path} calls episode {place} a {mark.label}, and its simulator does not. Label it bad to leave "
                    "it out of training, or load it with task='custom'."
                )
            continue
        if mark.label in OUTCOMES:
            episode = judged(episode, mark.start if mark.label == "success" else None, has_rewards)
            kept = {each for each in kept if each.label not in OUTCOMES}
        result[place] = replace(episode, marks=tuple(sorted({*kept, mark})))
    return result


def rewrite(
    path: Path, episodes: Sequence[Episode], place: int, added: Iterable[Mark], removed: Iterable[Mark]
) -> None:
    """Change one episode's rows. The file is read afresh, so that an edit in a spreadsheet is never lost."""
    sheet = read_sheet(path) if path.exists() else Sheet(list(COLUMNS), [])
    added, removed, rows = list(added), list(removed), list(sheet.rows)
    has_outcome = any(mark.label in OUTCOMES for mark in added)
    for index, (owner, mark) in marks_in(sheet, episodes, path).items():
        if owner == place and (mark in (*added, *removed) or (has_outcome and mark.label in OUTCOMES)):
            is_note = (name.strip().lower() not in COLUMNS for name in sheet.header)
            has_note = any(cell.strip() for cell, note in zip(rows[index], is_note, strict=False) if note)
            rows[index] = _filled(sheet, rows[index], label="", start="", stop="") if has_note else []
    for label, start, stop in added:
        steps = {"success": (start, ""), "failure": ("", "")}.get(label, (start, stop))
        rows.append(
            _filled(sheet, [], **dict(zip(COLUMNS, (Finder(episodes).cell(place), label, *steps), strict=True)))
        )
    write_sheet(path, sheet._replace(rows=[row for row in rows if row]))


def _filled(sheet: Sheet, row: list[str], **cells: object) -> list[str]:
    padded = row + [""] * (len(sheet.header) - len(row))
    return [str(cells.get(name.strip().lower(), cell)) for name, cell in zip(sheet.header, padded, strict=False)]
