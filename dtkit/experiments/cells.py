"""One cell of a study: train, score the last checkpoint, and keep the scores in its run folder."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from dtkit.data.dataset import Dataset, relabel
from dtkit.data.rewards import choose_rule
from dtkit.data.sources import load
from dtkit.experiments import bc_rnn, runs
from dtkit.experiments.evaluation import between_percentiles, evaluate, sweep
from dtkit.experiments.plans import Cell
from dtkit.experiments.training import train
from dtkit.files import digest, write_text
from dtkit.machine import describe_machine

Scores = dict[str, list[dict[str, Any]]]  # for each of a study's tables
SWEEP_TARGETS = 7


def cell_data(cell: Cell) -> Dataset:
    data = load(cell.dataset, task=cell.task, scale=cell.scale).filter(quality=cell.quality)
    return relabel(data, choose_rule(cell.reward, data.has_success, cell.bonus, data.rule))


def check_folder(cell: Cell, data: Dataset, folder: Path) -> None:
    if (folder / cell.folder / runs.RECORD).exists():
        config = cell.config if cell.robomimic else cell.config.for_data(data)
        runs.check_identity(folder / cell.folder, {"config": asdict(config), "data": data.fingerprint})


def sweep_targets(data: Dataset) -> list[float]:
    """From the 25th to the 95th percentile of successful returns or, with no successes, across all returns."""
    won = data.filter(success=True).returns
    return (
        between_percentiles(won, 25, 95, SWEEP_TARGETS)
        if len(won)
        else between_percentiles(data.returns, 5, 99, SWEEP_TARGETS)
    )


def run_cell(cell: Cell, folder: Path, workers: int) -> Scores:
    """Meant for a worker process."""
    os.environ["DTKIT_QUIET"] = "1"
    torch.set_num_threads(1)  # rounding depends on the thread count, and a table must not
    data, run = cell_data(cell), folder / cell.folder
    options: dict[str, Any] = {"horizon": cell.horizon, "workers": workers}
    if cell.robomimic:
        baseline = bc_rnn.train(data, cell.config, run)
    else:
        policy = train(
            data, cell.config, run, evaluations=cell.evaluations, evaluation_episodes=cell.curve_episodes, **options
        )
    scores = run / f"scores-{digest([asdict(cell), data.fingerprint])}.json"
    if scores.exists():
        return json.loads(scores.read_bytes())

    rows: Scores = {}
    if cell.robomimic:
        result = bc_rnn.evaluate(baseline, data, cell.episodes, cell.seed, **options)
    else:
        result, rows["curves"] = evaluate(policy, None, cell.episodes, cell.seed, **options), policy.log
        if cell.sweep:
            curve = sweep(policy, cell.curve_episodes, cell.seed, targets=sweep_targets(data), **options)
            rows["sweeps"] = json.loads(curve.to_json(orient="records"))
    kinds = ", ".join(sorted({episode.origin for episode in data}))
    used = f"{kinds}, {len(data)} {' and '.join(cell.quality or ['mixed'])} episodes"
    rows["results"] = [result.row() | {"data": used, "fingerprint": data.fingerprint, "hardware": describe_machine()}]
    rows["episodes"] = [{"episode": n, "return": e.total, "success": e.success} for n, e in enumerate(result.episodes)]
    write_text(scores, json.dumps(rows))
    return rows
