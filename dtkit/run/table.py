"""Many runs at a glance, with the scores that `evaluate` has noted in their folders."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from dtkit.policy import MEASURES, Policy
from dtkit.run.folder import CHECKPOINT, RECORD, read_checkpoint, read_record
from dtkit.run.identity import arguments_digest, behaviour_digest
from dtkit.support.errors import DtkitError
from dtkit.support.files import PathLike, cache_folder, digest, write_text

SCORES = "scores.json"


def _read_scores(run: Path, log: list[dict[str, Any]]) -> dict[str, Any]:
    """Empty unless they are of the checkpoint that has this log."""
    with suppress(OSError, ValueError):
        noted = json.loads((run / SCORES).read_bytes())
        if noted.get("log") == digest(json.dumps(log)):
            return noted
    return {}


def note_scores(policy: Policy, scores: dict[str, float]) -> None:
    """Those of the run's last weights in its own environment, over the most episodes since either last changed."""
    arguments = arguments_digest(policy.spec)
    with suppress(DtkitError, OSError):  # a run may be read-only, or gone
        last = read_checkpoint(policy.run / CHECKPOINT)
        if last.fingerprint != policy.fingerprint or policy.record.get("arguments", arguments) != arguments:
            return
        noted, behaviour = _read_scores(policy.run, last.log), behaviour_digest(policy)
        if noted.get("behaviour") != behaviour or scores["episodes"] >= noted["episodes"]:
            about = {"log": digest(json.dumps(last.log)), "behaviour": behaviour}
            write_text(policy.run / SCORES, json.dumps(scores | about))


def _folders(top: Path) -> Iterator[Path]:
    for folder, inside, files in os.walk(top):
        inside[:] = sorted(name for name in inside if not name.startswith("."))
        if RECORD in files:
            yield Path(folder)


def _settings(stored: dict[str, Any]) -> dict[str, Any]:
    task, practice = stored.get("task", {}), stored.get("practice")
    keys = [*task.get("cameras", ()), *(key for key, _ in task.get("chosen", ()))]
    return {
        "task": task.get("name"),
        "data": stored["data"],
        "keys": ", ".join(keys),
        "reward": " ".join(map(str, stored.get("reward", {}).values())),
        "model": (stored.get("model") or {}).get("name", ""),
        "fine-tuned": bool(stored.get("init")),
        "practice steps": practice["simulator_steps"] if practice else 0,
        **stored["config"],
    }


def _outcome(run: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """Scores of the last checkpoint: from `evaluate` if it has seen it, or else from monitoring."""
    checkpoint = read_checkpoint(run / CHECKPOINT, header_only=True)
    last = (checkpoint.log or [{}])[-1]
    outcome = {"step": checkpoint.step, "loss": last.get("loss")}
    is_monitored = "return" in last and "practice" not in stored
    scores = last | {"episodes": stored["monitoring"]["episodes"]} if is_monitored else {}
    scores = _read_scores(run, checkpoint.log) or scores
    outcome |= {name: scores.get(name) for name in (*MEASURES, "episodes")}
    best = stored.get("best", {})
    return outcome | {f"best {name}": best.get(name) for name in ("step", *MEASURES)}


def runs(folder: PathLike | None = None) -> pd.DataFrame:
    """A row for each run under a folder, or in the cache, with the settings that differ and its scores."""
    top = cache_folder() / "runs" if folder is None else Path(folder).expanduser()
    if not top.is_dir():
        raise DtkitError(f"{top} is not a folder. Give the one that holds your runs.")
    settings, outcomes = {}, {}
    for run in _folders(top):
        name = run.relative_to(top).as_posix()
        try:
            stored = read_record(run)
            settings[name] = _settings(stored)
            outcomes[name] = _outcome(run, stored)
        except (DtkitError, KeyError, TypeError, ValueError) as error:  # one damaged run must not hide the others
            outcomes[name] = {"error": str(error)}
    table = pd.DataFrame.from_dict(settings, orient="index")
    differing = table.loc[:, table.astype(str).nunique() > 1].reindex(list(outcomes))
    found = pd.DataFrame.from_dict(outcomes, orient="index").dropna(axis=1, how="all")
    return pd.concat([differing, found], axis=1).rename_axis("run")
