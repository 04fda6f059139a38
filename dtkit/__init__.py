"""Decision Transformers on robots. Names load on first use, so that importing dtkit is quick."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dtkit.data.dataset import Dataset, relabel
    from dtkit.data.rewards import Dense, Sparse, SuccessBonus
    from dtkit.data.sources import load
    from dtkit.episodes import Episode
    from dtkit.errors import DtkitError
    from dtkit.experiments.evaluation import collect, evaluate, sweep
    from dtkit.experiments.runs import load_policy
    from dtkit.experiments.training import train
    from dtkit.learn.config import Config
    from dtkit.learn.heads import Regression
    from dtkit.learn.policy import Policy
    from dtkit.present.steering import slider
    from dtkit.present.video import clip
    from dtkit.sim.envs import make_env

_HOMES = {
    "data.dataset": ("Dataset", "relabel"),
    "data.rewards": ("Dense", "Sparse", "SuccessBonus"),
    "data.sources": ("load",),
    "episodes": ("Episode",),
    "errors": ("DtkitError",),
    "experiments.evaluation": ("collect", "evaluate", "sweep"),
    "experiments.runs": ("load_policy",),
    "experiments.training": ("train",),
    "learn.config": ("Config",),
    "learn.heads": ("Regression",),
    "learn.policy": ("Policy",),
    "present.steering": ("slider",),
    "present.video": ("clip",),
    "sim.envs": ("make_env",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"dtkit.{home}"), name)
    raise AttributeError(f"module 'dtkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
