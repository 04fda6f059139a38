"""The scores that want a GPU, the most telling first. It needs no network, and can be stopped and run again.

    python scripts/gpu_scores.py --out runs/gpu
    python scripts/gpu_scores.py --device cpu --tiny      # only shows that it runs

1. `paper-large` on `lift-mixed`, alone on the GPU.
2. The paper's tables, a seed at a time, without robomimic's BC-RNN.
3. Cameras: generated Lift, and human Square if scripts/prepare_human_data.py has written it.

Each cell adds a line to `scores.txt` as it ends. Each stage leaves a study's folder, which notebook 05 draws.
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from dtkit.method.config import Config
from dtkit.study.cells import Scores
from dtkit.study.plans import Cell, Study, read_study
from dtkit.study.studies import run_study
from dtkit.support.devices import every_device

SQUARE = "runs/data/square-human.hdf5"
HAND = ["robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos"]
SEEN = {"lift-mixed": ["agentview_image", *HAND], SQUARE: ["agentview_image", "robot0_eye_in_hand_image", *HAND]}
PER_GPU = 4  # runs that share one, so that some train while others roll out


def stages() -> Iterator[tuple[Study, int]]:
    """Each with the number of its cells that share a GPU."""
    paper = read_study("paper")
    large = next(cell for cell in paper.cells if cell.method == "DT-3, large")
    large = replace(large, dataset="lift-mixed", sweep=False)
    yield Study("paper-large", [large], {}, {}), 1
    cells = sorted((cell for cell in paper.cells if not cell.robomimic), key=lambda cell: cell.seed)
    yield replace(paper, cells=cells), PER_GPU
    default = replace(large, method="From cameras", config=Config(), horizon=None)
    cells = [
        replace(default, dataset=name, keys=keys)
        for name, keys in SEEN.items()
        if name != SQUARE or Path(name).exists()
    ]
    yield Study("cameras", cells, {}, {}), PER_GPU


def shrunk(study: Study) -> Study:
    cell = study.cells[0]
    config = replace(cell.config, steps=2, batch=4)
    return replace(study, cells=[replace(cell, config=config, scale=0.006, episodes=2, curve_episodes=1, horizon=3)])


def note(cell: Cell, scores: Scores) -> None:
    row = scores["results"][0]
    outcome = row.get("error") or f"{row['success']:.0%} of {row['episodes']}, return {row['return']:.1f}"
    line = f"{time.monotonic() - began:6.0f} s  {cell.dataset}, {cell.method}, seed {cell.seed}: {outcome}"
    print(line, flush=True)
    with (arguments.out / "scores.txt").open("a") as file:
        print(line, file=file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--stages", type=int, nargs="+", default=[1, 2, 3], help="which of them to run")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"))
    arguments, began, failures = parser.parse_args(), time.monotonic(), 0
    for number, (study, sharing) in enumerate(stages(), 1):
        if number in arguments.stages:
            options = {"jobs": sharing * len(every_device(arguments.device)), "device": arguments.device}
            planned = shrunk(study) if arguments.tiny else study
            failures += run_study(planned, arguments.out / study.name, on_cell=note, **options).error.count()
    raise SystemExit(int(failures > 0))
