"""Decision Transformers on robots. Names load on first use, so that importing dtkit is quick."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dtkit.data.dataset import Dataset, relabel
    from dtkit.episodes import Episode
    from dtkit.errors import DtkitError
    from dtkit.evaluation import collect, evaluate, sweep
    from dtkit.method.config import Config
    from dtkit.method.heads import Regression
    from dtkit.policy import Policy
    from dtkit.rewards import Dense, Sparse, SuccessBonus
    from dtkit.runs import load_policy
    from dtkit.show.steering import slider
    from dtkit.show.video import clip
    from dtkit.sources import load
    from dtkit.tasks import make_env
    from dtkit.training import train

__version__ = "0.3.0"  # here, so that a checkout runs without being installed

_HOMES = {
    "data.dataset": ("Dataset", "relabel"),
    "rewards": ("Dense", "Sparse", "SuccessBonus"),
    "sources": ("load",),
    "episodes": ("Episode",),
    "errors": ("DtkitError",),
    "evaluation": ("collect", "evaluate", "sweep"),
    "runs": ("load_policy",),
    "training": ("train",),
    "method.config": ("Config",),
    "method.heads": ("Regression",),
    "policy": ("Policy",),
    "show.steering": ("slider",),
    "show.video": ("clip",),
    "tasks": ("make_env",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"dtkit.{home}"), name)
    raise AttributeError(f"module 'dtkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
