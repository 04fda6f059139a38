"""Named sizes of a notebook's work."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dtkit.errors import check_choice
from dtkit.files import PathLike
from dtkit.method.config import Config
from dtkit.runs import RECORD


@dataclass(frozen=True)
class Budget:
    scale: float  # of a generated dataset
    steps: int | None  # of training; None leaves it to the config
    episodes: int  # in an evaluation
    horizon: int | None  # None is the task's own
    targets: int  # in a sweep, and on a report's slider
    open_steps: int | None = None  # of training, where the preset sets none

    @property
    def few(self) -> int:
        """Episodes at each point of a curve."""
        return max(2, self.episodes // 5)

    def monitoring(self, run: PathLike | None) -> dict[str, Any]:
        """Options of `train` for a success curve. A run that already exists keeps the curve that it has."""
        if run is not None and (Path(run).expanduser() / RECORD).exists():
            return {}
        return {"evaluations": 5, "evaluation_episodes": self.few, "horizon": self.horizon}

    def config(self, preset: str, **changes: Any) -> Config:
        config = Config.preset(preset, **changes)
        steps = changes.get("steps") or self.steps or config.steps or self.open_steps
        return replace(config, steps=steps)  # type: ignore[arg-type]


BUDGETS = {
    "tiny": Budget(scale=0.006, steps=30, episodes=3, horizon=12, targets=3),  # only shows that everything runs
    "quick": Budget(scale=1 / 3, steps=None, episodes=100, horizon=None, targets=7),
    "full": Budget(scale=1, steps=None, episodes=250, horizon=None, targets=11, open_steps=20_000),
}


def choose_budget(name: str, **changes: Any) -> Budget:
    """A change of None keeps the budget's own value."""
    check_choice("budget", name, BUDGETS)
    return replace(BUDGETS[name], **{key: value for key, value in changes.items() if value is not None})
