"""Running a study's cells, on this machine or a Ray cluster."""

import logging
import socket
from collections.abc import Callable, Generator
from concurrent.futures import Future, as_completed
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import loky
import pandas as pd

from dtkit.study.cells import Scores, cell_data, check_folder, run_cell
from dtkit.study.claims import check_claims
from dtkit.study.plans import Cell, Study
from dtkit.study.tables import write_tables
from dtkit.support.devices import every_device
from dtkit.support.errors import DtkitError, NoDownload, check_count, require
from dtkit.support.files import PathLike, remove_drafts, sole_writer
from dtkit.support.progress import progress_bar
from dtkit.support.workers import Pool

Outcomes = Generator[tuple[Cell, Future[Scores]], None, None]


def _locally(cells: list[Cell], folder: Path, jobs: int | None, devices: list[str]) -> Outcomes:
    if jobs is None:
        jobs = loky.cpu_count() if devices == ["cpu"] else len(devices)
    check_count("jobs", jobs)
    workers = max(1, loky.cpu_count() // jobs)
    try:
        with Pool(min(jobs, len(cells)), processes=True) as pool:
            on_each = [partial(run_cell, device=device, folder=folder, workers=workers) for device in devices]
            yield from pool.run(on_each, cells)
    finally:
        for cell in cells:  # an interruption kills the workers as they write
            remove_drafts(folder / cell.folder)


def ray_request(nodes: list[dict[str, float]], per_gpu: int, device: str | None) -> dict[str, Any]:
    """What a cell asks for, given each node's resources. It must fit on any node with a GPU, however they differ."""
    cores_a_gpu = [node.get("CPU", 0) / node["GPU"] for node in nodes if node.get("GPU")]
    if device == "cpu" or (device is None and not cores_a_gpu):
        return {"num_cpus": 1, "num_gpus": 0}
    if not cores_a_gpu or device not in (None, "cuda"):
        raise DtkitError(f"This Ray cluster cannot run on {device!r}. Use cpu or, where it has GPUs, cuda.")
    return {"num_cpus": max(1, int(min(cores_a_gpu) / per_gpu)), "num_gpus": 1 / per_gpu}


def _on_ray(cells: list[Cell], folder: Path, address: str, per_gpu: int, device: str | None) -> Outcomes:
    ray = require("ray", "ray")
    check_count("per-gpu", per_gpu)

    try:
        host, _, port = address.removeprefix("ray://").rpartition(":")
        if host:  # Ray itself would keep trying a wrong address for ten minutes
            socket.create_connection((host.strip("[]"), int(port)), 10).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        raise DtkitError(f"Could not reach a Ray cluster at {address}: {error}") from error
    try:
        request = ray_request([node["Resources"] for node in ray.nodes() if node["Alive"]], per_gpu, device)
        device = "cuda" if request["num_gpus"] else "cpu"  # a cell sees only the GPU that Ray gives it
        # Ray retries a cell whose worker or node dies, and the cell resumes from its checkpoint.
        remote = ray.remote(**request, max_calls=1)(run_cell)
        futures = {remote.remote(cell, device, folder, request["num_cpus"]).future(): cell for cell in cells}
        for future in as_completed(futures):
            yield futures[future], future
    finally:
        ray.shutdown()


def _check(study: Study, folder: Path) -> None:
    """Mistakes show before anything trains or a table is replaced. Generated data is recorded once, on all cores."""
    if any(cell.robomimic for cell in study.cells):
        require("robomimic", "robomimic")
    groups: dict[str, list[Cell]] = {}
    for cell in study.cells:
        seen = cell.keys, cell.picture_size, cell.look
        groups.setdefault(str((cell.dataset, cell.task, *seen, cell.rule, cell.quality)), []).append(cell)
    for cells in groups.values():
        try:
            data = cell_data(cells[0])
        except NoDownload:  # no mistake: those cells will say so, and the others can run
            continue
        data.spec.engine()
        check_claims(study, cells[0])
        for cell in cells:
            check_folder(cell, data, folder)


def run_study(
    study: Study,
    folder: PathLike,
    *,
    jobs: int | None = None,
    ray: str | None = None,
    per_gpu: int = 4,
    device: str | None = None,
    command: str = "",
    on_cell: Callable[[Cell, Scores], None] | None = None,
) -> pd.DataFrame:
    """One row a cell. A cell that failed has its cause under `error`, and is tried again by the next call."""
    folder = Path(folder).expanduser().absolute()
    if ray:
        outcomes = _on_ray(study.cells, folder, ray, per_gpu, device)
    else:
        outcomes = _locally(study.cells, folder, jobs, every_device(device))
    _check(study, folder)
    scores: dict[str, Scores] = {}
    with sole_writer(folder), closing(outcomes), progress_bar(study.name, len(study.cells), "cell") as bar:
        for cell, outcome in outcomes:
            try:
                scores[cell.folder] = outcome.result()
            except Exception as error:
                scores[cell.folder] = {"results": [{"error": str(error).strip() or repr(error)}]}
            if on_cell:
                on_cell(cell, scores[cell.folder])
            bar.update()
        return write_tables(study, scores, folder, command)
