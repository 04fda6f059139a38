"""The loop that takes a run from its last checkpoint to its last step."""

import copy
import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

from dtkit import run_folder
from dtkit.devices import device_name, seeded
from dtkit.errors import DtkitError, Interrupted, require
from dtkit.evaluation import score
from dtkit.files import atomic
from dtkit.method.model import DecisionTransformer
from dtkit.method.optimiser import Optimiser
from dtkit.method.windows import Buffer
from dtkit.policy import MEASURES, Policy
from dtkit.progress import progress_bar
from dtkit.rollouts import episode_seeds

LOGS = 50  # times that a run reports its loss
SECONDS_BETWEEN_CHECKPOINTS = 5
HELD_OUT_WINDOWS = 1024
HELD_OUT_PICTURES = 128

Row = dict[str, Any]


@dataclass(frozen=True)
class Monitoring:
    """Rollouts during training, for the log and to keep the best checkpoint."""

    evaluations: int
    episodes: int
    horizon: int | None


@torch.no_grad()
def held_out_loss(model: DecisionTransformer, buffer: Buffer) -> float:
    """The training loss on other episodes, with the same augmentation at every call."""
    with seeded(buffer.device, 0):
        ends = buffer.spread(HELD_OUT_PICTURES if model.encoder else HELD_OUT_WINDOWS)
        return float(model.eval().objective(model.augmented_batch(buffer, ends))[0])


def _evenly(first: int, last: int, times: int) -> set[int]:
    return {first + math.ceil((last - first) * turn / times) for turn in range(1, times + 1)}


def restore(policy: Policy, name: str = run_folder.CHECKPOINT) -> None:
    progress = run_folder.load_weights(policy.model, policy.run, name)
    policy.step, policy.log = progress["step"], progress["log"]


def _scores(policy: Policy, purpose: str, monitoring: Monitoring, workers: int | None) -> Row:
    seeds = episode_seeds(purpose, 0, monitoring.episodes)
    (result,) = score(policy, [None], seeds, horizon=monitoring.horizon, workers=workers)
    row = {"return": result.mean_return, "success": result.success_rate, "score": result.score}
    return {name: value for name, value in row.items() if not math.isnan(value)}


def _is_best(log: list[Row]) -> bool:
    """Whether the last row is. A tie goes to the later."""
    merits = [[row.get(name, 0) for name in MEASURES] for row in log if "return" in row]
    return merits[-1] == max(merits)


def _score_best(policy: Policy, monitoring: Monitoring, workers: int | None) -> None:
    """The starts that chose it flatter it, so it meets others."""
    best = replace(policy, model=copy.deepcopy(policy.model))
    restore(best, run_folder.BEST)
    scores = _scores(best, "comparison", monitoring, workers)
    run_folder.amend(policy.run, best={"step": best.step, "episodes": monitoring.episodes, **scores})


@contextmanager
def _saying_where(policy: Policy) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(
            f"Training stopped after step {policy.step:,} of {policy.config.steps:,}. "
            f"Run it again to go on from the last checkpoint in {policy.run}."
        ) from None


@contextmanager
def _tensorboard(policy: Policy) -> Iterator[Callable[[Row], None]]:
    require("tensorboard", "tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    def write(row: Row) -> None:
        for name in row.keys() - {"step"}:
            board.add_scalar(name, row[name], row["step"])

    # Steps after the checkpoint are done again, so the whole log is written afresh.
    with SummaryWriter(str(policy.run / "tensorboard"), purge_step=0, flush_secs=5) as board:
        for row in policy.log:
            write(row)
        yield write


def extend(policy: Policy, finished: int) -> None:
    """Let a run that had `finished` at that step go on. Its weights of then are kept."""
    with atomic(policy.run / run_folder.FINISHED.format(finished)) as draft:
        shutil.copyfile(policy.run / run_folder.CHECKPOINT, draft)
    stored = run_folder.read_stored(policy.run)
    run_folder.amend(policy.run, config=stored["config"] | {"steps": policy.config.steps}, extended_from=finished)


def fit(
    policy: Policy,
    optimiser: Optimiser,
    held_out: Buffer | None,
    *,
    workers: int | None,
    tensorboard: bool,
    on_log: Callable[[Policy], None] | None,
) -> None:
    if (policy.run / run_folder.CHECKPOINT).exists():
        restore(policy)
        optimiser.restore(run_folder.read_checkpoint(policy.run, "optimiser")[0])
    else:
        run_folder.save_checkpoint(policy, {})
    # Of the latest steps: a run may be resumed on another machine.
    run_folder.amend(
        policy.run, device=device_name(optimiser.device), precision="bfloat16" if optimiser.bf16 else "float32"
    )
    stored = run_folder.read_json(policy.run)
    monitoring = Monitoring(**stored["monitoring"]) if stored.get("monitoring") else Monitoring(0, 0, None)
    first, steps = stored.get("extended_from", 0), policy.config.steps
    monitored = _evenly(first, steps, monitoring.evaluations)
    stops = sorted(step for step in _evenly(first, steps, LOGS) | monitored if step > policy.step)

    began = time.monotonic() - (policy.log[-1]["seconds"] if policy.log else 0)
    saved_step, saved_at = policy.step, -math.inf
    board = _tensorboard(policy) if tensorboard else nullcontext(lambda row: None)
    with _saying_where(policy), board as write, progress_bar("Training", steps, "step", policy.step) as bar:
        for stop in stops:
            for step in range(policy.step, stop):
                optimiser.step(step, first)
                bar.update()
            loss = optimiser.take_total() / (stop - policy.step)
            if not (math.isfinite(loss) and optimiser.is_finite()):
                raise DtkitError(
                    f"The loss stopped being finite by step {stop}. {policy.run} keeps the checkpoint of step "
                    f"{saved_step}. Train in a new folder with a lower learning_rate."
                )
            policy.step = stop
            row: Row = {"step": stop, "loss": loss}
            if held_out is not None:
                row["held_out_loss"] = held_out_loss(policy.model, held_out)
            if stop in monitored:
                row |= _scores(policy, "monitoring", monitoring, workers)
            policy.log.append(row | {"seconds": time.monotonic() - began})
            write(policy.log[-1])
            if stop in monitored and _is_best(policy.log):
                run_folder.save_weights(policy, {}, run_folder.BEST)
            if stop == steps and (policy.run / run_folder.BEST).exists():
                _score_best(policy, monitoring, workers)
            if stop == steps or time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS:
                run_folder.save_checkpoint(policy, optimiser.state())
                saved_step, saved_at = stop, time.monotonic()
            bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
            if on_log:
                on_log(policy)
