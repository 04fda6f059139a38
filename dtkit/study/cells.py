"""One cell of a study: train, score the last checkpoint, and keep the scores in its run folder."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from dtkit.data.dataset import Dataset, with_reward
from dtkit.evaluation import evaluate, sweep
from dtkit.improving import improve
from dtkit.loading import load
from dtkit.method.recipe import settle
from dtkit.records.pictures import SHIFTS
from dtkit.run.folder import check_identity
from dtkit.run.identity import behaviour_digest, environment_digest
from dtkit.run.monitoring import Monitoring
from dtkit.run.preparing import identity_of, problem_of
from dtkit.run.results import Result
from dtkit.study import bc_rnn
from dtkit.study.plans import Cell
from dtkit.support.errors import DtkitError
from dtkit.support.files import digest, write_text
from dtkit.support.machine import describe_machine, versions
from dtkit.support.tensors import weights_hash
from dtkit.training import train

Scores = dict[str, list[dict[str, Any]]]  # for each of a study's tables


def cell_data(cell: Cell) -> Dataset:
    seen: dict[str, Any] = {"keys": cell.keys, "picture_size": cell.picture_size, "look": cell.look}
    data = load(cell.dataset, task=cell.own(cell.task), scale=cell.scale, **seen).filter(quality=cell.quality)
    return with_reward(data, cell.own(cell.rule), cell.bonus)


def check_folder(cell: Cell, data: Dataset, folder: Path) -> None:
    data.spec.in_look(shifts=SHIFTS if cell.shifts else ())
    if cell.robomimic:
        if data.spec.cameras:
            raise DtkitError(f"{cell.method}: bc-rnn has no encoder for a camera. Give it other `keys`.")
        identity = bc_rnn.identity(data, cell.config)
    else:
        problem = problem_of(data)
        identity = identity_of(data, settle(cell.config, data, problem), problem) | {"monitoring": None}
        identity |= Monitoring(cell.evaluations, cell.curve_episodes, cell.horizon).identity(data)
    check_identity(folder / cell.folder, identity)


def _score_rows(cell: Cell, data: Dataset, result: Result, device: str) -> Scores:
    kinds = ", ".join(sorted({episode.origin for episode in data}))
    qualities = " and ".join(dict.fromkeys(episode.quality for episode in data))
    qualities = qualities if cell.quality or " and " not in qualities else "mixed"
    about = {
        "data": f"{kinds}, {len(data)} {qualities} episodes",
        "fingerprint": data.fingerprint,
        "hardware": describe_machine(device),
    }
    return {"results": [result.row() | about], "episodes": result.table().to_dict("records")}


def run_cell(cell: Cell, device: str, folder: Path, workers: int) -> Scores:
    """Meant for a worker process."""
    os.environ["DTKIT_QUIET"] = "1"
    torch.set_num_threads(1)  # rounding depends on the thread count, and a table must not
    data, run = cell_data(cell), folder / cell.folder
    options: dict[str, Any] = {"horizon": cell.horizon, "workers": workers}
    if cell.robomimic:
        baseline = bc_rnn.train(data, cell.config, run, device)
        made_from = digest([weights_hash(baseline.serialize()), environment_digest(data.spec, data[0]), versions()])
    else:
        monitoring: dict[str, Any] = {"evaluations": cell.evaluations, "evaluation_episodes": cell.curve_episodes}
        policy = train(data, cell.config, run, model=cell.own(cell.model), device=device, **monitoring, **options)
        if cell.rounds:
            policy = improve(policy, data, cell.rounds, run / "practised", **options)
        made_from = behaviour_digest(policy)
    stored = run / f"scores-{digest([asdict(replace(cell, home='')), data.fingerprint, made_from])}.json"
    if stored.exists():
        return json.loads(stored.read_bytes())

    if cell.robomimic:
        rows = _score_rows(cell, data, bc_rnn.evaluate(baseline, data, cell.episodes, cell.seed, **options), device)
    else:
        rows = {"results": [], "episodes": [], "curves": policy.log}
        for name, changes in cell.rows.items():
            result = evaluate(policy, None, cell.episodes, cell.seed, **changes, **options)
            for table, found in _score_rows(cell, data, result, device).items():
                rows[table] += [row | {"method": name} for row in found]
        if cell.rounds:
            practice = policy.record["practice"]
            rows["results"][0] |= {
                f"practice_{name}": practice[name] for name in ("round", "simulator_steps", "seconds")
            }
        if cell.sweep:
            curve = sweep(policy, cell.curve_episodes, cell.seed, **options)
            rows["sweeps"] = json.loads(curve.to_json(orient="records"))
    write_text(stored, json.dumps(rows))
    return rows
