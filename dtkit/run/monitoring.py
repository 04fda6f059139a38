"""Watching a run as it trains: the held-out loss, rollouts, the best checkpoint and TensorBoard."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import torch

from dtkit.data.dataset import Dataset
from dtkit.data.rollouts import episode_seeds
from dtkit.method.batches import Buffer
from dtkit.method.model import DecisionTransformer
from dtkit.policy import MEASURES, Policy
from dtkit.run import folder
from dtkit.run.identity import environment_digest
from dtkit.run.results import score
from dtkit.support.devices import seeded
from dtkit.support.errors import check_count

HELD_OUT_WINDOWS = 1024
HELD_OUT_PICTURES = 128

Row = dict[str, Any]


@torch.no_grad()
def held_out_loss(model: DecisionTransformer, buffer: Buffer) -> float:
    """The training loss on other episodes, with the same augmentation at every call."""
    with seeded(buffer.device, 0):
        ends = buffer.spread(HELD_OUT_PICTURES if model.encoder else HELD_OUT_WINDOWS)
        return float(model.eval().objective(model.batch(buffer, ends))[0])


@dataclass(frozen=True)
class Monitoring:
    """Rollouts during training, for the log and to keep the best checkpoint."""

    evaluations: int = 0
    episodes: int = 1
    horizon: int | None = None

    def identity(self, data: Dataset) -> dict[str, Any]:
        """What it adds to a run's. A call that asks for no rollouts takes the run's own."""
        check_count("evaluations", self.evaluations, 0)
        check_count("evaluation_episodes", self.episodes)
        if not (self.evaluations and data.spec.task.engines):
            return {}
        data.spec.make_env().close()  # what keeps it from being built shows now, and not a fifth of the way in
        counts = {"evaluations": int(self.evaluations), "episodes": int(self.episodes)}
        return {"monitoring": asdict(self) | counts, "environment": environment_digest(data.spec, data[0]) or None}

    def scores(self, policy: Policy, purpose: str, workers: int | None) -> Row:
        seeds = episode_seeds(purpose, 0, self.episodes)
        (result,) = score(policy, [None], seeds, horizon=self.horizon, workers=workers)
        row = {"return": result.mean_return, "success": result.success_rate, "score": result.score}
        return {name: value for name, value in row.items() if not math.isnan(value)}

    def keep_best(self, policy: Policy, workers: int | None) -> None:
        """After a monitored step. A tie goes to the later."""
        merits = [[row.get(name, 0) for name in MEASURES] for row in policy.log if "return" in row]
        if merits[-1] == max(merits):
            folder.save_weights(policy, {}, folder.BEST)
        if policy.step == policy.config.steps:  # the starts that chose it flatter it, so it meets others
            best = policy.copy()
            folder.restore(best, folder.read_checkpoint(policy.run / folder.BEST))
            scores = self.scores(best, "comparison", workers)
            folder.amend(policy, best={"step": best.step, "episodes": self.episodes, **scores})


@contextmanager
def tensorboard_log(policy: Policy) -> Iterator[Callable[[Row], None]]:
    from torch.utils.tensorboard import SummaryWriter

    def write(row: Row) -> None:
        for name in row.keys() - {"step"}:
            board.add_scalar(name, row[name], row["step"])

    # Steps after the checkpoint are done again, so the whole log is written afresh.
    with SummaryWriter(str(policy.run / "tensorboard"), purge_step=0, flush_secs=5) as board:
        for row in policy.log:
            write(row)
        yield write
