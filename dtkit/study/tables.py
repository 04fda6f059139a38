"""A study's results, as CSV tables beside `study.json`."""

import json
from pathlib import Path

import pandas as pd

from dtkit.study.cells import Scores
from dtkit.study.claims import judge
from dtkit.study.plans import Study
from dtkit.support.errors import DtkitError
from dtkit.support.files import PathLike, write_text

FORMAT = 1
TABLES = ("results", "episodes", "curves", "sweeps")
KEY = ["dataset", "reward", "method", "seed"]


def _as_text(value: object) -> object:
    """A spreadsheet would run a name such as `+ chunks` as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r'")) else value


def _as_typed(text: str) -> str:
    return text.removeprefix("'")


def write_tables(study: Study, scores: dict[str, Scores], folder: Path, command: str) -> pd.DataFrame:
    """`scores` are by each cell's folder. Returns the table of results."""
    tables = {}
    for name in TABLES:
        rows = [cell.key | row for cell in study.cells for row in scores[cell.folder].get(name, ())]
        tables[name] = pd.DataFrame(rows, columns=None if rows else KEY)
    columns = dict.fromkeys([*tables["results"], "success", "return", "error"])
    tables["results"] = tables["results"].reindex(columns=list(columns))
    (folder / "claims.csv").unlink(missing_ok=True)
    if study.claims:
        tables["claims"] = judge(study, tables)
    for name, table in tables.items():
        write_text(folder / f"{name}.csv", table.map(_as_text).to_csv(index=False, float_format="%.6g"))
    about = {"format": FORMAT, "name": study.name, "command": command, "views": study.views}
    write_text(folder / "study.json", json.dumps(about, indent=1))
    return tables["results"]


def read_claims(folder: Path) -> pd.DataFrame:
    """Empty for a study that makes none."""
    if not (folder / "claims.csv").exists():
        return pd.DataFrame()
    texts = ("claim", "dataset", "more", "less", "method", "paper")
    return pd.read_csv(folder / "claims.csv", converters=dict.fromkeys(texts, _as_typed))


def read_tables(folder: PathLike) -> tuple[dict, dict[str, pd.DataFrame]]:
    """The study's description, and its tables by name."""
    folder = Path(folder).expanduser()
    as_typed = dict.fromkeys(KEY[:3], _as_typed)
    try:
        about = json.loads((folder / "study.json").read_bytes())
        if about["format"] != FORMAT:
            raise DtkitError(f"{folder} has format {about['format']}, and this dtkit reads {FORMAT}. Upgrade dtkit.")
        return about, {name: pd.read_csv(folder / f"{name}.csv", converters=as_typed) for name in TABLES}
    except (OSError, ValueError, KeyError) as error:
        raise DtkitError(
            f"{folder} holds no finished study ({error}). Give the folder that `dtkit study` wrote."
        ) from error
