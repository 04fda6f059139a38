"""Re-executing notebooks with papermill, into reports."""

import ast
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from dtkit.errors import DtkitError, check_choice
from dtkit.files import write_text
from dtkit.show import page
from dtkit.yaml_files import read_yaml

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent / "notebooks"
# papermill must start this environment's kernel, and the kernel must know that nobody is watching.
KERNEL_SETTINGS = {"DTKIT_REPORT": "1", "PLOTLY_RENDERER": "plotly_mimetype", "JUPYTER_PREFER_ENV_PATH": "1"}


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


def _execute(path: Path, given: dict[str, Any]) -> NotebookNode:
    parameters = {name: given[name] for name in declared(path) if name in given}
    print(f"Running {path.name}", file=sys.stderr, flush=True)
    with patch.dict(os.environ, KERNEL_SETTINGS):
        try:
            return papermill.execute_notebook(
                _read(path),
                None,
                parameters,
                kernel_name="python3",
                progress_bar=False,
                extra_arguments=[
                    "--IPKernelApp.capture_fd_output=False",  # so that bars reach the terminal
                    "--log-level=CRITICAL",  # a busy machine's kernel logs its own shutdown as an error
                ],
            )
        except papermill.PapermillExecutionError as error:
            cause = error.evalue if error.ename == "DtkitError" else page.strip_ansi("\n".join(error.traceback))
            raise DtkitError(
                f"{path.name} failed in cell {error.exec_count}, so no report was written.\n{cause}"
            ) from None
        except DeadKernelError:
            raise DtkitError(
                f"The kernel died in {path.name}, perhaps for lack of memory. No report was written."
            ) from None


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w .+=,-]*", name):
        raise DtkitError(f"A report's name becomes a file's: use letters, digits, spaces and ._-, not {name!r}.")


def report(notebooks: Sequence[Path], given: dict[str, Any], folder: Path, name: str) -> list[NotebookNode]:
    """Write `name`.html, and the executed notebooks under `name`/, once every one of them has run."""
    _check_name(name)
    parameters = settle(notebooks, given)
    copies = [folder / name / path.name for path in notebooks]
    if {path.resolve() for path in copies} & {path.resolve() for path in notebooks}:
        raise DtkitError(f"The executed notebooks would overwrite the ones in {folder / name}. Choose another name.")
    executed = {path.stem: _execute(path, given) for path in notebooks}
    html = page.render(executed, parameters)
    for path, notebook in zip(copies, executed.values(), strict=True):
        write_text(path, nbformat.writes(notebook))
    write_text(folder / f"{name}.html", html)
    return list(executed.values())


def batch(notebooks: Sequence[Path], sets: Any, shared: dict[str, Any], folder: Path) -> Path:
    """One report for each set of parameters, and an index that compares them."""
    if not sets or not isinstance(sets, list) or not all(isinstance(each, dict) for each in sets):
        raise DtkitError("A batch is a list of parameter sets, such as `- {name: lift, dataset: lift-mixed}`.")
    names = [str(each.get("name", f"report-{number}")) for number, each in enumerate(sets, 1)]
    givens = [{key: value for key, value in each.items() if key != "name"} | shared for each in sets]
    if len({name.lower() for name in (*names, "index")}) <= len(names):
        raise DtkitError(f"Each report of a batch needs a name of its own, other than index: {', '.join(names)}.")
    for name, given in zip(names, givens, strict=True):  # so that a mistake in the last costs no time
        _check_name(name)
        settle(notebooks, given)
    varied, entries = dict.fromkeys(key for given in givens for key in given), []
    for name, given in zip(names, givens, strict=True):
        executed, parameters = report(notebooks, given, folder, name), settle(notebooks, given)
        row = {key: parameters[key] for key in varied}
        row |= next((record["scores"] for record in page.records(executed) if "scores" in record), {})
        entries.append({"name": name, "file": f"{name}.html", "row": row, "findings": page.headlines(executed)})
    write_text(folder / "index.html", page.render_index(entries))
    return folder / "index.html"
