"""Study files: reading one, checking all of it, and listing its cells."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from dtkit.data.dataset import REWARDS
from dtkit.formats.downloads import OFFICIAL
from dtkit.loading import check_source
from dtkit.method.config import PRESETS, SETTINGS, Config
from dtkit.records.pictures import SHIFTS
from dtkit.support.errors import DtkitError, check_choice
from dtkit.support.files import PathLike, digest
from dtkit.support.naming import CODE, imported
from dtkit.support.validation import Count, Number, Whole, refusing
from dtkit.support.yaml_files import read_yaml

BUILTIN = Path(__file__).with_name("builtin")
MAX_CELLS = 10_000
SWEEP_SIDES = ("lowest target", "highest target", "zero")
# robomimic's low-dimensional BC-RNN, in the words of Config.
BC_RNN = dict(steps=100_000, context=10, layers=2, width=400, batch=100, learning_rate=1e-4)

Item = TypeVar("Item")


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _all_different(values: list[Any]) -> list[Any]:
    if not values or len(set(values)) < len(values):
        raise ValueError("list one or more different values")
    return values


def _seed(value: Any) -> Any:
    if isinstance(value, str) and "," in value:
        raise ValueError("several go in brackets, like [0, 1]")
    return value


Listed = Annotated[list[Item], BeforeValidator(_as_list), AfterValidator(_all_different)]
Seed = Annotated[Whole, BeforeValidator(_seed)]
Code = Annotated[str, Field(pattern=CODE.pattern)]
Settings = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]


class Section(pydantic.BaseModel, extra="forbid"):
    """Values arrive as the text that was typed, and each field's type says which are numbers."""

    @classmethod
    def checked(cls, given: Any) -> Self:
        with refusing(", ".join(cls.model_fields)):
            return cls.model_validate({} if given is None else given)


class Method(Section, extra="allow"):
    """Its other keys are settings of `Config`."""

    preset: str = "default"
    seeds: Listed[Seed] | None = None
    datasets: Listed[str] | None = None
    quality: Listed[str] | None = None
    score_episodes: Count | None = None  # `episodes` is a setting of `Config`
    evaluations: Annotated[Whole, Field(ge=0)] = 0
    sweep: bool = False
    temperatures: Listed[Annotated[Number, Field(ge=0)]] | None = None  # at which the same run is also scored
    shifts: Listed[Literal["lighting", "colours", "cameras", "all"]] | None = None  # likewise
    rounds: Annotated[Whole, Field(ge=0)] = 0  # of practice, after training
    model: Code | None = None
    reward: str | None = None
    task: str | None = None
    keys: Listed[str] | None = None
    picture_size: Count | None = None
    look: str | None = None


class View(Section):
    kind: Literal["table", "paired", "training", "loss", "sweep"] = "table"
    dataset: str
    # After a method may come its published success, in percent, and return.
    methods: Annotated[
        dict[str, tuple[Number, Number] | None],
        BeforeValidator(lambda value: value if isinstance(value, dict) else dict.fromkeys(map(str, _as_list(value)))),
    ]


class Comparison(Section):
    """That `measure` is higher for `more` than for `less`.

    They are two methods; or, with `method`, two targets of its sweep; or two qualities of the data.
    """

    dataset: str
    measure: Literal["success", "return", "loss", "shortfall", "dense return", "bonus return"]
    more: str
    less: str
    method: str | None = None
    paper: str = ""  # what was published

    @property
    def of_data(self) -> bool:
        return self.measure.endswith(" return")


class Plan(Section):
    extends: str | None = None
    datasets: Listed[str]
    task: str | None = None
    keys: Listed[str] | None = None
    scale: Number = 1
    rewards: Listed[str] = ["auto"]
    bonus: Annotated[Number, Field(ge=0)] | None = None
    seeds: Listed[Seed] = [0]
    episodes: Count = 100
    curve_episodes: Count | None = None
    horizon: Count | None = None
    config: Settings = {}
    presets: dict[str, Settings] = {}
    methods: Settings = {"DT": None}
    views: Settings = {}
    claims: dict[str, Annotated[list[Any], BeforeValidator(_as_list), Field(min_length=1)]] = {}


@dataclass(frozen=True)
class Cell:
    dataset: str
    reward: str
    method: str
    seed: int
    config: Config
    robomimic: bool  # trained by robomimic, not by dtkit
    task: str | None
    keys: list[str] | None
    picture_size: int | None
    look: str | None
    scale: float
    bonus: float | None
    quality: list[str] | None
    episodes: int
    curve_episodes: int
    horizon: int | None
    evaluations: int
    sweep: bool
    temperatures: list[float]
    shifts: list[str]
    rounds: int
    model: str | None
    rule: str  # the method's own reward, or else `reward`
    home: str  # the study file's folder, where its modules may lie

    def own(self, name: str | None) -> Any:
        """What `module:function` stands for. Any other name stands for itself."""
        return imported(name, self.home)

    @property
    def rows(self) -> dict[str, dict[str, Any]]:
        """The name of each of its rows in the results, with the options of `evaluate` that set it apart."""
        rows: dict[str, dict[str, Any]] = {self.method: {}}
        for temperature in self.temperatures:
            rows[f"{self.method} at temperature {temperature:g}"] = {"temperature": temperature}
        for shift in self.shifts:
            rows[f"{self.method} with {shift} shifted"] = {"shift": SHIFTS if shift == "all" else shift}
        return rows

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
    claims: dict[str, list[Comparison]]


def _some(what: str, chosen: list[Item] | None, every: list[Item]) -> list[Item]:
    """A method may keep to some of the study's datasets or seeds."""
    for value in chosen or ():
        check_choice(what, value, every)
    return chosen or every


def _source(dataset: str, official: bool) -> str:
    return OFFICIAL.get(dataset, dataset) if official else dataset


def _cells(name: str, method: Method, plan: Plan, official: bool, home: str) -> list[Cell]:
    check_choice("preset", method.preset, [*PRESETS, "bc-rnn"])
    changes = plan.config | plan.presets.get(method.preset, {}) | (method.model_extra or {})
    for setting in changes:
        check_choice("setting", setting, [*Method.model_fields, *(each for each in SETTINGS if each != "seed")])
    robomimic = method.preset == "bc-rnn"
    preset, changes = ("default", BC_RNN | changes) if robomimic else (method.preset, changes)
    if robomimic and (method.rounds or method.model or method.temperatures or method.shifts):
        raise DtkitError("robomimic trains bc-rnn, which takes neither `rounds` nor `model`, and is scored once.")
    for reward in filter(None, [method.reward, *plan.rewards]):
        if not CODE.fullmatch(reward):
            check_choice("reward", reward, REWARDS)
    for each in (method.model, method.reward, method.task, plan.task, *plan.rewards):
        imported(each, home)
    datasets = _some("dataset", method.datasets, plan.datasets)
    seeds = _some("seed", method.seeds, plan.seeds)
    return [
        Cell(
            dataset=_source(dataset, official),
            reward=reward,
            method=name,
            seed=seed,
            config=Config.preset(preset, **changes, seed=seed),
            robomimic=robomimic,
            task=method.task or plan.task,
            keys=method.keys or plan.keys,
            picture_size=method.picture_size,
            look=method.look,
            scale=plan.scale,
            bonus=plan.bonus,
            quality=method.quality,
            episodes=method.score_episodes or plan.episodes,
            curve_episodes=plan.curve_episodes or plan.episodes,
            horizon=plan.horizon,
            evaluations=method.evaluations,
            sweep=method.sweep,
            temperatures=method.temperatures or [],
            shifts=list(method.shifts or ()),
            rounds=method.rounds,
            model=method.model,
            rule=method.reward or reward,
            home=home,
        )
        for dataset, reward, seed in itertools.product(datasets, plan.rewards, seeds)
    ]


def _view(view: View, plan: Plan, methods: list[str], official: bool) -> dict[str, Any]:
    check_choice("dataset of a view", view.dataset, plan.datasets)
    for method in view.methods:
        check_choice("method of a view", method, methods)
    return view.model_dump() | {"dataset": _source(view.dataset, official)}


def _comparison(comparison: Comparison, plan: Plan, cells: list[Cell], official: bool) -> Comparison:
    check_choice("dataset of a claim", comparison.dataset, plan.datasets)
    dataset = _source(comparison.dataset, official)
    here = [cell for cell in cells if cell.dataset == dataset]
    if len(plan.rewards) > 1:
        raise DtkitError("A claim compares cells under one reward. Give `rewards` one entry.")
    if comparison.method or comparison.measure == "shortfall":
        check_choice("swept method of a claim", comparison.method, {cell.method: 0 for cell in here if cell.sweep})
        check_choice("measure of a sweep", comparison.measure, ("success", "return", "shortfall"))
    if comparison.more == comparison.less:
        raise DtkitError(f"A claim compares {comparison.more} with itself. Change `more` or `less`.")
    if not comparison.of_data:
        methods = dict.fromkeys(row for cell in here for row in cell.rows)
        if comparison.measure == "loss":
            methods = dict.fromkeys(cell.method for cell in here if not cell.robomimic)
        for side in (comparison.more, comparison.less):
            check_choice("side of a claim", side, SWEEP_SIDES if comparison.method else methods)
    return comparison.model_copy(update={"dataset": dataset})


def _extended(given: Any) -> Any:
    """With the keys of the built-in study that it extends, and of the one that that extends."""
    if not isinstance(given, dict) or not given.get("extends"):
        return given
    check_choice("built-in study", given["extends"], builtin_names())
    inherited = _extended(read_yaml(BUILTIN / f"{given['extends']}.yaml", as_text=True))
    if given.keys() & {"datasets", "rewards", "methods"}:  # its claims were about other cells
        inherited.pop("claims", None)
    return inherited | given


def _study(name: str, plan: Plan, official: bool, home: str) -> Study:
    check_source(plan.datasets)
    for preset in plan.presets:
        check_choice("preset", preset, [*PRESETS, "bc-rnn"])
    size = len(plan.methods) * len(plan.datasets) * len(plan.rewards) * len(plan.seeds)
    if not 0 < size <= MAX_CELLS:
        raise DtkitError(f"The grid has {size} cells. Give at least one method, and at most {MAX_CELLS:,} cells.")
    cells = []
    for method, given in plan.methods.items():
        try:
            cells += _cells(method, Method.checked(given), plan, official, home)
        except DtkitError as error:
            raise DtkitError(f"method {method}: {error}") from None
    rescored = [row for cell in cells for row in cell.rows if row != cell.method]
    if twice := plan.methods.keys() & rescored:
        raise DtkitError(f"{twice.pop()} names both a method and a further row of another. Rename it.")
    methods = list(dict.fromkeys([*plan.methods, *rescored]))
    views = {title: _view(View.checked(given), plan, methods, official) for title, given in plan.views.items()}
    claims = {
        claim: [_comparison(Comparison.checked(each), plan, cells, official) for each in given]
        for claim, given in plan.claims.items()
    }
    return Study(name, cells, views, claims)


def builtin_names() -> list[str]:
    return sorted(path.stem for path in BUILTIN.glob("*.yaml"))


def read_study(source: PathLike, *, official: bool = False) -> Study:
    """A built-in study or a YAML file. `official` swaps each generated dataset for its downloaded counterpart."""
    path = BUILTIN / f"{source}.yaml" if source in builtin_names() else Path(source).expanduser()
    if not path.is_file():
        raise DtkitError(
            f"No study or file is called {source}. Give a YAML file, or one of: {', '.join(builtin_names())}."
        )
    given = read_yaml(path, as_text=True)
    name = f"{path.stem}-official" if official else path.stem
    try:
        return _study(name, Plan.checked(_extended(given)), official, str(path.absolute().parent))
    except DtkitError as error:
        raise DtkitError(f"{path.name}: {error}") from None
