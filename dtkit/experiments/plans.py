"""Study files: reading one, checking all of it, and listing its cells."""

import itertools
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from dtkit.data.downloads import OFFICIAL
from dtkit.data.rewards import choose_rule
from dtkit.data.sources import check_source
from dtkit.errors import DtkitError, check_choice, check_count
from dtkit.files import PathLike, digest
from dtkit.learn.config import PRESETS, Config
from dtkit.yaml_files import read_yaml

BUILTIN = Path(__file__).with_name("builtin")
MAX_CELLS = 10_000
DEFAULTS: dict[str, Any] = {
    "extends": None,
    "datasets": [],
    "task": None,
    "scale": 1,
    "rewards": ["auto"],
    "bonus": 500,
    "seeds": [0],
    "episodes": 100,
    "curve_episodes": None,
    "horizon": None,
    "config": {},
    "presets": {},
    "methods": {"DT": {}},
    "views": {},
}
METHOD_DEFAULTS: dict[str, Any] = {
    "preset": "default",
    "seeds": None,
    "datasets": None,
    "quality": None,
    "evaluations": 0,
    "sweep": False,
}
VIEW_KINDS = ("table", "paired", "training", "loss", "sweep")
# robomimic's low-dimensional BC-RNN, in the words of Config.
BC_RNN = dict(steps=100_000, context=10, layers=2, width=400, batch=100, learning_rate=1e-4, ranked=False, steady=False)


@dataclass(frozen=True)
class Cell:
    dataset: str
    reward: str
    method: str
    seed: int
    config: Config
    robomimic: bool  # trained by robomimic, not by dtkit
    task: str | None
    scale: float
    bonus: float
    quality: list[str] | None
    episodes: int
    curve_episodes: int
    horizon: int | None
    evaluations: int
    sweep: bool

    @property
    def key(self) -> dict[str, Any]:
        return {"dataset": self.dataset, "reward": self.reward, "method": self.method, "seed": self.seed}

    @property
    def folder(self) -> str:
        words = re.findall(r"[a-z0-9]+", f"{Path(self.dataset).stem} {self.method}".lower())
        return f"{'-'.join(words)[:80]}-seed{self.seed}-{digest(self.key)[:6]}"


@dataclass(frozen=True)
class Study:
    name: str
    cells: list[Cell]
    views: dict[str, dict[str, Any]]  # the tables and figures to draw, with the paper's numbers


def _mapping(what: str, value: Any, keys: list[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise DtkitError(f"{what} must be a mapping of `name: value` lines, not a {type(value).__name__}.")
    named = {str(key): each for key, each in (value or {}).items()}
    for key in named if keys else ():
        check_choice(f"key of {what}", key, keys or ())
    return named


def _listed(what: str, value: Any, kind: type = str) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    if not values or not all(isinstance(each, kind) for each in values) or len(set(values)) < len(values):
        words = "names" if kind is str else "whole numbers"
        raise DtkitError(f"{what} must list one or more different {words}, like [a, b] with the brackets.")
    return values


def _part_of(what: str, method: dict[str, Any], plan: dict[str, Any], kind: type) -> list[Any]:
    """A method may keep to some of the study's datasets or seeds."""
    key = f"{what}s"
    values = _listed(key, plan[key] if method[key] is None else method[key], kind)
    for value in values:
        check_choice(what, value, plan[key])
    return values


def _method_cells(name: str, given: Any, plan: dict[str, Any], official: bool) -> list[Cell]:
    settings = [spec.name for spec in fields(Config) if spec.name != "seed"]
    method = METHOD_DEFAULTS | _mapping("a method", given, [*METHOD_DEFAULTS, *settings])
    preset = method["preset"]
    check_choice("preset", preset, [*PRESETS, "bc-rnn"])
    check_count("evaluations", method["evaluations"], 0)
    check_choice("sweep", method["sweep"], (True, False))
    changes = _mapping("config", plan["config"], settings) | _mapping("a preset", plan["presets"].get(preset), settings)
    changes |= {key: value for key, value in method.items() if key in settings}
    if robomimic := preset == "bc-rnn":
        preset, changes = "default", BC_RNN | changes
    datasets, seeds = _part_of("dataset", method, plan, str), _part_of("seed", method, plan, int)
    shared = {key: plan[key] for key in ("task", "scale", "bonus", "episodes", "curve_episodes", "horizon")}
    shared |= {key: method[key] for key in ("evaluations", "sweep")}
    shared["quality"] = method["quality"] and _listed("quality", method["quality"])
    return [
        Cell(
            _source(dataset, official),
            reward,
            name,
            seed,
            Config.preset(preset, **changes, seed=seed),
            robomimic,
            **shared,
        )
        for dataset, reward, seed in itertools.product(datasets, plan["rewards"], seeds)
    ]


def _source(dataset: str, official: bool) -> str:
    return OFFICIAL.get(dataset, dataset) if official else dataset


def _view(given: Any, plan: dict[str, Any], official: bool) -> dict[str, Any]:
    view = {"kind": "table"} | _mapping("a view", given, ["kind", "dataset", "methods"])
    check_choice("kind of view", view["kind"], VIEW_KINDS)
    check_choice("dataset of a view", view.get("dataset"), plan["datasets"])
    methods = view.get("methods")
    published = (
        _mapping("methods", methods) if isinstance(methods, dict) else dict.fromkeys(_listed("methods", methods))
    )
    for method, pair in published.items():
        check_choice("method of a view", method, plan["methods"])
        if pair is not None and not (isinstance(pair, list) and [type(n) in (int, float) for n in pair] == [True] * 2):
            raise DtkitError(f"The published scores of {method} must be [success %, return], or left empty.")
    return view | {"dataset": _source(view["dataset"], official), "methods": published}


def _study(name: str, given: Any, official: bool) -> Study:
    plan = _mapping("a study", given, list(DEFAULTS))
    if plan.get("extends"):
        check_choice("built-in study", plan["extends"], builtin_names())
        plan = read_yaml(BUILTIN / f"{plan['extends']}.yaml") | plan
    plan = DEFAULTS | plan
    for key, kind in (("datasets", str), ("rewards", str), ("seeds", int)):
        plan[key] = _listed(key, plan[key], kind)
    check_source(plan["datasets"])
    for reward in plan["rewards"]:
        choose_rule(reward, True, plan["bonus"])
    plan["curve_episodes"] = plan["curve_episodes"] or plan["episodes"]
    for key in ("episodes", "curve_episodes", *["horizon"] * (plan["horizon"] is not None)):
        check_count(key, plan[key])
    plan["presets"] = _mapping("presets", plan["presets"], [*PRESETS, "bc-rnn"])
    plan["methods"] = _mapping("methods", plan["methods"])
    size = len(plan["methods"]) * len(plan["datasets"]) * len(plan["rewards"]) * len(plan["seeds"])
    if not 0 < size <= MAX_CELLS:
        raise DtkitError(f"The grid has {size} cells. Give at least one method, and at most {MAX_CELLS:,} cells.")
    cells = []
    for method, settings in plan["methods"].items():
        try:
            cells += _method_cells(method, settings, plan, official)
        except DtkitError as error:
            raise DtkitError(f"method {method}: {error}") from None
    views = {title: _view(view, plan, official) for title, view in _mapping("views", plan["views"]).items()}
    return Study(name, cells, views)


def builtin_names() -> list[str]:
    return sorted(path.stem for path in BUILTIN.glob("*.yaml"))


def read_study(source: PathLike, *, official: bool = False) -> Study:
    """A built-in study or a YAML file. `official` swaps each generated dataset for its downloaded counterpart."""
    path = BUILTIN / f"{source}.yaml" if source in builtin_names() else Path(source).expanduser()
    if not path.is_file():
        raise DtkitError(
            f"No study or file is called {source}. Give a YAML file, or one of: {', '.join(builtin_names())}."
        )
    given = read_yaml(path)
    try:
        return _study(path.stem + "-official" * official, given, official)
    except DtkitError as error:
        raise DtkitError(f"{path.name}: {error}") from None
