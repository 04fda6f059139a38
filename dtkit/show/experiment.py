"""A notebook's parameters, as the data, config and run that they stand for."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from dtkit.data.dataset import Dataset, relabel, with_reward
from dtkit.loading import load
from dtkit.method.config import PRESETS, Config
from dtkit.policy import Policy
from dtkit.records.rewards import Progress, Rule, SuccessBonus
from dtkit.run.folder import RECORD, load_policy
from dtkit.study.parallel import train_each
from dtkit.support.errors import DtkitError, check_choice
from dtkit.support.files import PathLike, anchored, cache_folder, digest, write_text
from dtkit.support.naming import imported
from dtkit.training import train


class Budget(NamedTuple):
    scale: float  # of a generated dataset
    steps: int | None  # of training; None leaves it to the config
    episodes: int  # in an evaluation
    horizon: int | None  # None is the task's own
    targets: int  # in a sweep
    open_steps: int | None = None  # of training, where the preset sets none


BUDGETS = {
    "tiny": Budget(scale=0.006, steps=30, episodes=3, horizon=12, targets=3),  # only shows that everything runs
    "quick": Budget(scale=1 / 3, steps=None, episodes=100, horizon=None, targets=7),
    "full": Budget(scale=1, steps=None, episodes=250, horizon=None, targets=11, open_steps=20_000),
}
OF_DATA = ("dataset", "labels", "task", "keys", "picture_size", "look", "columns", "budget", "scale", "reward", "bonus")
OF_TRAINING = ("preset", "config", "steps", "seed")


def without_outcomes(data: Dataset) -> Dataset:
    """Where only some episodes are judged, training would take the rest for failures. So the known failures go."""
    if all(episode.is_labelled for episode in data):
        return data
    kept = data.filter(lambda episode: episode.success or not episode.is_labelled)
    unjudged = (replace(episode, judged=False, successes=np.zeros(len(episode), bool)) for episode in kept)
    return Dataset(unjudged, data.spec, data.rule)


def _note(run: PathLike | None) -> Path:
    """Where the parameters of `run` are kept or, without one, those of the last run that was handed over.

    A report keeps its own last run, so that it never depends on what was last done in the lab.
    """
    if run is None and (report := os.environ.get("DTKIT_REPORT")):
        return Path(report) / "experiment.json"
    return cache_folder() / "experiments" / f"{digest(str(Path(run or '.').expanduser().resolve()))}.json"


@dataclass(frozen=True)
class Experiment:
    dataset: PathLike | Sequence[PathLike] = "lift-mixed"
    task: Any = None
    keys: Sequence[str] | None = None
    budget: str = "quick"
    scale: float | None = None
    reward: str = "auto"
    bonus: float | None = None
    preset: str = "default"
    config: dict[str, Any] = field(default_factory=dict)
    steps: int | None = None
    seed: int = 0
    device: str | None = None
    run: PathLike | None = None
    episodes: int | None = None
    labels: PathLike | None = None
    columns: Any = None
    picture_size: int | None = None
    look: str | None = None
    start: int | None = None  # the seed of the starts, if it is not that of training
    is_trained: bool = field(default=False, repr=False)  # `run` is to be opened as it stands
    lacks_data: bool = field(default=False, repr=False)  # nothing says where the data of that run is

    @classmethod
    def of(cls, parameters: Mapping[str, Any], *, follow: bool = False) -> Self:
        """From the names among `parameters` that are not None. With `follow`, the others are the handed-over run's."""
        given = {each.name: parameters[each.name] for each in fields(cls) if parameters.get(each.name) is not None}
        if not follow or ("dataset" in given and "run" not in given):
            return cls(**given)
        note = _note(given.get("run"))
        handed = json.loads(note.read_bytes()) if note.exists() else {}
        changed = {name for name in (*OF_DATA, *OF_TRAINING) if name in given and given[name] != handed.get(name)}
        has_run = "run" in handed or ("run" in given and (Path(given["run"]).expanduser() / RECORD).exists())
        if has_run and changed & set(OF_TRAINING) == {"seed"}:  # the run is trained, so this means its starts
            given["start"] = given.pop("seed")
            changed.remove("seed")
        if changed and "run" not in given:  # that is another run, which gets a folder of its own
            handed.pop("run", None)
        experiment = cls(**handed | given)
        exists = experiment.run is not None and (Path(experiment.run).expanduser() / RECORD).exists()
        is_trained = exists and changed.isdisjoint(OF_TRAINING)
        return replace(experiment, is_trained=is_trained, lacks_data=is_trained and "dataset" not in handed | given)

    def hand_over(self, policy: Policy) -> None:
        """Make this run the one that later notebooks follow."""
        settings = self.settings | {"dataset": anchored(self.dataset), "run": str(policy.run.absolute())}
        settings["labels"] = self.labels and str(self.labels_file)
        if callable(self.task):  # another kernel can find it only if it is in a module
            is_importable = self.task.__module__ != "__main__" and hasattr(self.task, "__qualname__")
            settings["task"] = f"{self.task.__module__}:{self.task.__qualname__}" if is_importable else None
        for note in (_note(None), _note(policy.run)):
            write_text(note, json.dumps(settings, default=str))

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*OF_DATA, *OF_TRAINING, "device", "episodes")}

    # Sizes

    @property
    def size(self) -> Budget:
        check_choice("budget", self.budget, BUDGETS)
        given = {"scale": self.scale, "steps": self.steps, "episodes": self.episodes}
        return BUDGETS[self.budget]._replace(**{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]

    @property
    def is_smoke_run(self) -> bool:
        return self.budget == "tiny"

    @property
    def starts(self) -> dict[str, Any]:
        """Options of `slider` and `side_by_side`."""
        return {"seed": self.recipe.seed if self.start is None else self.start, "horizon": self.size.horizon}

    @property
    def scoring(self) -> dict[str, Any]:
        """Options of `evaluate`."""
        return self.starts | {"episodes": self.size.episodes}

    @property
    def sampling(self) -> dict[str, Any]:
        """The same with a fifth of the episodes, for each point of a curve."""
        return self.starts | {"episodes": max(2, self.size.episodes // 5)}

    @property
    def training(self) -> dict[str, Any]:
        """Options of `train`. A run that already exists keeps the success curve that it has."""
        options: dict[str, Any] = {"run": self.run, "device": self.device}
        if self.run is not None and (Path(self.run).expanduser() / RECORD).exists():
            return options
        episodes = replace(self, episodes=None).sampling["episodes"]  # or a change of `episodes` would be another run
        curve = {"evaluations": 5, "evaluation_episodes": episodes, "horizon": self.size.horizon}
        return options | curve

    @property
    def practising(self) -> dict[str, Any]:
        """Options of `improve`."""
        updates = 1 if self.is_smoke_run else None
        return {"episodes": self.size.episodes, "horizon": self.size.horizon, "updates": updates}

    # What they stand for

    @property
    def labels_file(self) -> Path:
        """Beside the data or, for a name or a list, in the working folder. It need not exist."""
        if self.labels:
            return Path(self.labels).expanduser().absolute()
        sources = [self.dataset] if isinstance(self.dataset, str | os.PathLike) else self.dataset
        paths = [Path(os.path.abspath(os.path.expanduser(source))) for source in sources]
        folder = paths[0].parent if paths[0].exists() else Path.cwd()
        return folder / f"{'+'.join(path.name for path in paths)[:200]}-labels.csv"

    @cached_property
    def recorded(self) -> Dataset:
        """The data as it was loaded, with any labels."""
        labels = self.labels_file if self.labels_file.exists() else None
        options: dict[str, Any] = {
            "keys": self.keys,
            "picture_size": self.picture_size,
            "look": self.look,
            "columns": self.columns,
            "labels": labels,
            "scale": self.size.scale,
        }
        return load(self.dataset, task=imported(self.task), **options)

    def _rewarded(self, reward: str | Rule) -> Dataset:
        """Recordings with no rewards get a bonus once each is judged, and until then their progress."""
        data = self.recorded
        if self.labels and not self.labels_file.exists():
            raise DtkitError(
                f"There are no labels in {self.labels_file}. Make some in notebook 01, or leave labels out."
            )
        if data.rule or data.has_rewards:
            return with_reward(data, reward, self.bonus)
        if reward == "auto" and all(episode.is_labelled for episode in data) and any(data.table().success):
            reward = SuccessBonus(2 * max(map(len, data)) if self.bonus is None else self.bonus)
        elif reward == "auto" and self.bonus is not None:
            raise DtkitError("A bonus needs the outcome of every episode. Label them in notebook 01, or leave it out.")
        if reward in ("auto", "progress", Progress()):
            return without_outcomes(relabel(data, Progress()))
        return with_reward(data, reward, self.bonus)

    @cached_property
    def data(self) -> Dataset:
        """The data under the chosen reward."""
        if not self.is_trained:
            return self._rewarded(imported(self.reward))
        if self.lacks_data and not str(self.dataset).startswith(self.policy.task):  # the default is of another task
            raise DtkitError(f"This needs the data that {self.run} was trained on. Set `dataset` to it.")
        data = self._rewarded(self.policy.rule)
        named = self.reward == "auto" and self.bonus is None
        as_asked = named or self._rewarded(imported(self.reward)).rule == self.policy.rule
        stored = self.policy.record
        if not as_asked or data.fingerprint != stored.get("practice", stored)["data"]:
            raise DtkitError(
                f"{self.run} was trained on other data than {data}. Set dataset, scale and reward to the run's own, "
                "or choose another folder as `run` to train on this."
            )
        return data

    @cached_property
    def recipe(self) -> Config:
        config = Config.preset(self.preset, **{"seed": self.seed} | self.config)
        steps = self.config.get("steps") or self.size.steps or config.steps or self.size.open_steps
        return replace(config, steps=steps)  # type: ignore[arg-type]

    @cached_property
    def policy(self) -> Policy:
        """The run's, trained first if need be."""
        if self.is_trained:
            assert self.run
            own = imported(self.reward) if ":" in self.reward else None
            return load_policy(self.run, task=imported(self.task), reward=own, device=self.device)
        return train(self.data, self.recipe, **self.training)

    def without_cameras(self) -> Self | None:
        """The same with the usual observation, less its cameras. None if that leaves nothing, or changes nothing."""
        usual = replace(self, keys=None, look=None, run=None)
        numbers = [key for key in usual.recorded.keys if key not in usual.recorded.cameras]
        if not (self.recorded.cameras and numbers):
            return None
        return replace(usual, keys=numbers) if usual.recorded.cameras else usual

    def baselines(self, *presets: str) -> list[Policy]:
        """The policy's config with each preset's changes, trained at once."""
        if "practice" in self.policy.record:
            raise DtkitError(
                f"{self.policy.run} has practised, so no offline baseline has its budget. See notebook 07."
            )
        configs = [replace(self.policy.config, **PRESETS[name]) for name in presets]
        return train_each(self.data, configs, self.device)
