"""Re-executing notebooks with papermill, into reports."""

import ast
import json
import os
import sys
import tempfile
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbformat import NotebookNode

from dtkit.show import page
from dtkit.show.executing import execute
from dtkit.support.errors import DtkitError, check_choice
from dtkit.support.files import anchored, digest, shipped, write_text
from dtkit.support.yaml_files import read_yaml

SHIPPED = shipped("notebooks")
MAX_NAME_BYTES = 200


def find_notebooks(names: Sequence[str]) -> list[Path]:
    """Paths, or the start of a shipped notebook's name. The user's copy in ./notebooks comes before dtkit's."""
    known = {path.name: path for folder in (SHIPPED, Path("notebooks")) for path in sorted(folder.glob("0?_*.ipynb"))}
    found = []
    for name in names or [path.name for path in sorted(SHIPPED.glob("0[1-5]_*.ipynb"))]:
        matches = [Path(name)] if Path(name).is_file() else [known[key] for key in known if key.startswith(name)]
        if len(matches) != 1:
            raise DtkitError(f"No single notebook is called {name!r}. Give a path, or one of: {', '.join(known)}.")
        found.append(matches[0])
    if len({path.stem for path in found}) < len(found):
        raise DtkitError(f"Two of these notebooks share a name: {', '.join(map(str, found))}. Rename one.")
    return found


def _read(path: Path) -> NotebookNode:
    try:
        return nbformat.read(path, 4)
    except (OSError, ValueError, nbformat.ValidationError) as error:
        raise DtkitError(f"{path} is not a readable notebook: {error}") from error


def literal(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return parse(text)
    return text


def declared(path: Path) -> dict[str, Any]:
    """A notebook's parameters and their defaults."""
    return {name: literal(found["default"]) for name, found in papermill.inspect_notebook(_read(path)).items()}


def _may_hide_settings(path: Path) -> bool:
    """The tag `complete` says that a notebook's parameters are all the settings that concern it."""
    return not any("complete" in cell.metadata.get("tags", ()) for cell in _read(path).cells)


def read_parameters(path: Path, notebooks: Sequence[Path]) -> Any:
    """One set or a list of them. Text stays as typed, where YAML would read a name such as `no` as False."""
    texts = {"name", *(name for name, default in settle(notebooks, {}).items() if isinstance(default, str))}

    def merged(typed: Any, as_text: Any) -> Any:
        if isinstance(typed, list):
            return list(map(merged, typed, as_text))
        if isinstance(typed, dict):
            return typed | {name: as_text[name] for name in texts & set(typed)}
        return typed

    return merged(read_yaml(path), read_yaml(path, as_text=True))


def settle(notebooks: Sequence[Path], given: dict[str, Any]) -> dict[str, Any]:
    """The defaults, overridden. papermill itself only warns about a name that no notebook has."""
    defaults = {name: value for path in reversed(notebooks) for name, value in declared(path).items()}
    for name, value in given.items():
        check_choice("parameter", name, sorted(defaults))
        if isinstance(default := defaults[name], bool | dict) and not isinstance(value, type(default)):
            raise DtkitError(f"The parameter {name} takes a value like {default}, not {value!r}.")
    for path in filter(_may_hide_settings, notebooks):
        if lacking := [name for name in given if name not in declared(path)]:
            raise DtkitError(
                f"{path.name} has no parameter {lacking[0]}, so the report would mix two settings. Add it to that "
                "notebook's `parameters` cell, or tag the cell `complete` if no other setting concerns the notebook."
            )
    return defaults | given


def _execute(path: Path, given: dict[str, Any], scratch: Path) -> NotebookNode:
    parameters = {name: given[name] for name in declared(path) if name in given}
    folder = Path.cwd() if path.parent.resolve() == SHIPPED.resolve() else path.parent.absolute()
    if folder != Path.cwd():  # dtkit's paths are typed in the shell's folder
        parameters |= {
            name: anchored(parameters[name]) for name in ("dataset", "study", "labels") if name in parameters
        }
        if isinstance(run := parameters.get("run"), str):  # it need not exist yet
            parameters["run"] = os.path.abspath(os.path.expanduser(run))
    return execute(_read(path), path.name, parameters, folder, scratch)


def file_name(name: str) -> str:
    """A name is any text. It is its file's too, if it has only letters of any script, digits and a few signs."""

    def is_allowed(letter: str) -> bool:
        return unicodedata.category(letter)[0] in "LMN" or letter in " ._+=,-()\u200c\u200d"

    allowed = "".join(letter if is_allowed(letter) else "_" for letter in name).lstrip(" .-")
    shortened = allowed.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    return (
        name
        if name and shortened == name and name.casefold() != "index"
        else f"{shortened or 'report'}-{digest(name)[:6]}"
    )


def report(notebooks: Sequence[Path], given: dict[str, Any], folder: Path, name: str) -> page.Executed:
    """Write `name`.html, and the executed notebooks under `name`/, once every one of them has run."""
    name = file_name(name)
    settle(notebooks, given)
    copies = [folder / name / path.name for path in notebooks]
    if {path.resolve() for path in copies} & {path.resolve() for path in notebooks}:
        raise DtkitError(f"The executed notebooks would overwrite the ones in {folder / name}. Choose another name.")
    with tempfile.TemporaryDirectory() as scratch:
        executed = {path: _execute(path, given, Path(scratch)) for path in notebooks}
    html = page.render(executed, given)
    for path, notebook in zip(copies, executed.values(), strict=True):
        write_text(path, nbformat.writes(notebook))
    write_text(folder / f"{name}.html", html)
    return executed


def batch(notebooks: Sequence[Path], sets: Any, shared: dict[str, Any], folder: Path) -> Path:
    """One report for each set of parameters, and an index that compares them. One that fails stops no other."""
    if not sets or not isinstance(sets, list) or not all(isinstance(each, dict) for each in sets):
        raise DtkitError("A batch is a list of parameter sets, such as `- {name: lift, dataset: lift-mixed}`.")
    names = [str(each.get("name", f"report-{number}")) for number, each in enumerate(sets, 1)]
    givens = [{key: value for key, value in each.items() if key != "name"} | shared for each in sets]
    if len({unicodedata.normalize("NFC", name).casefold() for name in names}) < len(names):
        raise DtkitError(f"Each report of a batch needs a name of its own: {', '.join(names)}.")
    defaults = [declared(path) for path in notebooks]
    varying = [
        key for each in defaults for key in each if any(other.get(key, each[key]) != each[key] for other in defaults)
    ]
    settings = [settle(notebooks, given) | dict.fromkeys(varying) | given for given in givens]
    differing = [key for key, first in settings[0].items() if any(each[key] != first for each in settings)]
    entries = [
        page.Entry(name, file_name(name), {key: "default" if each[key] is None else each[key] for key in differing})
        for name, each in zip(names, settings, strict=True)
    ]
    index = folder / "index.html"
    try:
        for entry, given in zip(entries, givens, strict=True):
            try:
                entry.headlines, entry.fault = page.headlines(report(notebooks, given, folder, entry.name)), ""
            except DtkitError as error:
                entry.fault = str(error)
                print(f"dtkit: {entry.name}: {error}", file=sys.stderr)
            entry.has_run = True
    finally:  # an earlier batch's index would describe reports that have been replaced
        write_text(index, page.render_index(entries))
    if failed := [entry.name for entry in entries if entry.fault]:
        raise DtkitError(
            f"{len(failed)} of {len(entries)} reports failed: {', '.join(failed)}. {index} has the others."
        )
    return index
