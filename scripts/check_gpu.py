"""Check and time training on a GPU, and write rows for docs/results.md. scripts/gpu_scores.py measures scores.

    python scripts/check_gpu.py --out gpu.md
    python scripts/check_gpu.py --device cpu --tiny      # only shows that it runs

It checks each head's loss curve against float32 eager training, and times a step against that.
The exit status is 1 if a curve strays.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from eager import our_optimiser, step_times

import dtkit as dt
from dtkit.support.devices import choose_device
from dtkit.support.machine import describe_machine

HEADS = {
    "flow": dt.Config(head="flow"),
    "gmm": dt.Config.preset("paper-small"),
    "gaussian": dt.Config.preset("paper-small", head="gaussian"),
    "mse": dt.Config.preset("original"),
    "choices": dt.Config(),
}
TOLERANCE = 0.15  # of the float32 loss's fall


def loss_curve(data: dt.Dataset, config: dt.Config, device: torch.device, fast: bool) -> np.ndarray:
    optimiser, curve = our_optimiser(data, config, device), []
    if not fast:
        optimiser.bf16 = optimiser.graphed = False
    for steps in np.array_split(range(config.steps), 5):
        for step in steps.tolist():
            optimiser.step(step)
        curve.append(optimiser.take_total() / len(steps))
    return np.array(curve)


def rows(device: torch.device, tiny: bool) -> Iterator[tuple[str, str]]:
    data = dt.relabel(dt.load("lift-mixed", scale=0.006 if tiny else 1), dt.SuccessBonus())
    grips = [(episode.actions[:, -1] > 0).astype(int) for episode in data]
    choices = dt.Dataset.from_arrays([each.observations for each in data], grips, [each.rewards for each in data])
    for head, config in HEADS.items():
        config = replace(config, steps=10, batch=16) if tiny else replace(config, steps=300)
        ours, plain = (loss_curve(choices if head == "choices" else data, config, device, f) for f in (True, False))
        gap = np.abs(ours - plain).max() / np.ptp(plain)
        outcome = "agrees" if gap < TOLERANCE else "STRAYS"
        yield f"The {head} head's loss against float32", f"{outcome}, by {gap:.1%} of its fall at most"

    for preset in ("paper-small",) if tiny else ("original", "paper-small", "paper-large"):
        ours, eager = step_times(data, preset, device)
        yield f"A `{preset}` step against eager float32", f"{ours:.1f} ms against {eager:.1f}, {eager / ours:.1f} times"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("gpu.md"))
    arguments = parser.parse_args()
    try:
        chosen = choose_device(arguments.device)
    except dt.DtkitError as error:
        raise SystemExit(error) from None
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)  # the one that timings wait for
    lines = [f"| On {describe_machine(arguments.device)}, torch {torch.__version__} | |", "|---|---|"]
    for label, value in rows(chosen, arguments.tiny):
        lines.append(f"| {label} | {value} |")
        print(lines[-1], flush=True)
        arguments.out.write_text("\n".join(lines) + "\n")  # as it goes, so that a crash keeps the earlier rows
    raise SystemExit(any("STRAYS" in line for line in lines))
