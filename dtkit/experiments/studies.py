"""Running a study's cells, on this machine or a Ray cluster, and gathering their tables."""

import importlib.util
import json
import logging
import socket
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue

import loky
import pandas as pd
import torch

from dtkit.errors import DtkitError, check_count
from dtkit.experiments.cells import Scores, cell_data, check_folder, run_cell
from dtkit.experiments.plans import Cell, Study
from dtkit.files import PathLike, write_text
from dtkit.progress import progress_bar
from dtkit.sim.envs import choose_engine

FORMAT = 1
TABLES = ("results", "episodes", "curves", "sweeps")
KEY = ["dataset", "reward", "method", "seed"]

Submit = Callable[[Cell], Future[Scores]]


def _require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise DtkitError(f"This study needs {package}. In dtkit's checkout, run: pip install '.[{package}]'")


@contextmanager
def _locally(folder: Path, jobs: int | None) -> Iterator[Submit]:
    jobs = (1 if torch.cuda.is_available() else loky.cpu_count()) if jobs is None else jobs
    check_count("jobs", jobs)

    # Cells run in other processes, so that even a crash costs one cell. Starting one takes seconds, so they are kept.
    warnings.filterwarnings("ignore", "A worker .* memory", module="loky")  # it takes a larger dataset for a leak
    idle: SimpleQueue[Executor] = SimpleQueue()
    for _ in range(jobs):
        idle.put(loky.ProcessPoolExecutor(1))

    def isolated(cell: Cell) -> Scores:
        process = idle.get()
        try:
            return process.submit(run_cell, cell, folder, max(1, loky.cpu_count() // jobs)).result()
        except BaseException:
            process.shutdown()
            process = loky.ProcessPoolExecutor(1)
            raise
        finally:
            idle.put(process)

    pool = ThreadPoolExecutor(jobs)
    try:
        yield lambda cell: pool.submit(isolated, cell)
    finally:
        pool.shutdown(cancel_futures=True)
        while not idle.empty():
            idle.get().shutdown()


@contextmanager
def _on_ray(folder: Path, address: str, per_gpu: int) -> Iterator[Submit]:
    _require("ray")
    check_count("per-gpu", per_gpu)
    import ray

    try:
        host, _, port = address.removeprefix("ray://").rpartition(":")
        if host:  # Ray itself would keep trying a wrong address for ten minutes
            socket.create_connection((host.strip("[]"), int(port)), 10).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        raise DtkitError(f"Could not reach a Ray cluster at {address}: {error}") from error
    try:
        has = ray.cluster_resources()
        cores = max(1, int(has["CPU"] / has["GPU"] / per_gpu)) if has.get("GPU") else 1
        # Ray retries a cell whose worker or node dies, and the cell resumes from its checkpoint.
        remote = ray.remote(num_cpus=cores, num_gpus=1 / per_gpu if has.get("GPU") else 0, max_calls=1)(run_cell)
        yield lambda cell: remote.remote(cell, folder, cores).future()
    finally:
        ray.shutdown()


def run_study(
    study: Study,
    folder: PathLike,
    *,
    jobs: int | None = None,
    ray: str | None = None,
    per_gpu: int = 4,
    command: str = "",
) -> pd.DataFrame:
    """One row a cell. A cell that failed has its cause under `error`, and is tried again by the next call."""
    folder = Path(folder).expanduser().absolute()
    if any(cell.robomimic for cell in study.cells):
        _require("robomimic")
    # Mistakes show before anything trains or a table is replaced. Generated data is recorded once, on all cores.
    groups: dict[str, list[Cell]] = {}
    for cell in study.cells:
        groups.setdefault(str((cell.dataset, cell.reward, cell.quality)), []).append(cell)
    for cells in groups.values():
        data = cell_data(cells[0])
        choose_engine(data.spec, None)
        for cell in cells:
            check_folder(cell, data, folder)

    done: dict[str, Scores] = {}
    with _on_ray(folder, ray, per_gpu) if ray else _locally(folder, jobs) as submit:
        futures = {submit(cell): cell for cell in study.cells}
        with progress_bar(study.name, len(futures), "cell") as bar:
            for future in as_completed(futures):
                try:
                    done[futures[future].folder] = future.result()
                except Exception as error:
                    done[futures[future].folder] = {"results": [{"error": str(error).strip() or repr(error)}]}
                bar.update()

    tables = {}
    for name in TABLES:
        rows = [cell.key | row for cell in study.cells for row in done[cell.folder].get(name, ())]
        table = pd.DataFrame(rows, columns=None if rows else KEY)
        if name == "results":
            table = table.reindex(columns=list(dict.fromkeys([*table, "success", "return", "error"])))
        tables[name] = table
        write_text(folder / f"{name}.csv", table.map(_as_text).to_csv(index=False, float_format="%.6g"))
    about = {"format": FORMAT, "name": study.name, "command": command, "views": study.views}
    write_text(folder / "study.json", json.dumps(about, indent=1))
    return tables["results"]


def _as_text(value: object) -> object:
    """A spreadsheet would run a name such as `+ chunks` as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r'")) else value


def read_tables(folder: PathLike) -> tuple[dict, dict[str, pd.DataFrame]]:
    """What `run_study` wrote: its description, and its tables by name."""
    folder, names = Path(folder).expanduser(), dict.fromkeys(KEY[:3], lambda text: text.removeprefix("'"))
    try:
        about = json.loads((folder / "study.json").read_bytes())
        if about["format"] != FORMAT:
            raise DtkitError(f"{folder} has format {about['format']}, and this dtkit reads {FORMAT}. Upgrade dtkit.")
        return about, {name: pd.read_csv(folder / f"{name}.csv", converters=names) for name in TABLES}
    except (OSError, ValueError, KeyError) as error:
        raise DtkitError(
            f"{folder} holds no finished study ({error}). Give the folder that `dtkit study` wrote."
        ) from error
