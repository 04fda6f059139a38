"""What a task owns. No code outside this package asks which task it has."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import gymnasium
import numpy as np
from jaxtyping import Int
from PIL import Image

from dtkit.episodes import Episode, Rows, Scene, Vector
from dtkit.errors import DtkitError, NoVideo, check_choice, check_count
from dtkit.pictures import Pictures, read_frames
from dtkit.rewards import Dense, Rule
from dtkit.sim.env import Info, Rearranged

if TYPE_CHECKING:
    from dtkit.sim.rendering import Frames

Layout = tuple[tuple[str, int], ...]  # the name and size of each part of an observation, in order
View = str | Mapping[str, float] | None  # a camera of the scene by name, or changes to the task's own
FLAT = "flat"  # robomimic's name for an observation that has no parts


class Engine(NamedTuple):
    """What steps a task, and how that spreads over cores."""

    name: str
    threads: bool = False  # its step frees the GIL
    processes: bool = False  # a new process can build it, which is not so for one that cannot be pickled
    batch: int = 128  # environments at once. It is fixed, so that a policy's rounding is too.


@dataclass(frozen=True)
class Task:
    """A task's rules. This class is the task with no simulator, and each subclass overrides what it knows."""

    name: str
    env: str = ""  # the simulator's own name for it
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # settings that differ from the default
    sparse: bool = False  # the data holds success alone, so that is all that rollouts are paid
    named: Layout = ()  # the data's names for its observations, where no simulator gives them
    chosen: Layout | None = None  # the parts that a policy sees, if they are not the usual ones
    cameras: tuple[str, ...] = ()  # those that it sees too

    has_success: ClassVar[bool] = False  # known to, before any episode says so
    has_score: ClassVar[bool] = False  # the literature scores it by each episode's best dense reward
    early_end: ClassVar[str] = "Ended early"  # the words for an episode that terminates without success
    reward_limits: ClassVar[tuple[float, float]] = (-math.inf, math.inf)  # of a step's dense reward
    camera_names: ClassVar[tuple[str, ...]] = ()  # those that can be chosen
    edition: ClassVar[str] = ""  # changes with a user's code, so that nothing kept from before is taken for new
    activity: ClassVar[str] = "do its task"  # in words for a reader outside the field
    clip_frames: ClassVar[int] = 170  # enough to follow the motion, and few enough to render in a second or so

    def __str__(self) -> str:
        return self.name if self.engines else f"{self.name} with no simulator"

    # Rules

    @property
    def layout(self) -> Layout:
        """Empty where an observation has no named parts."""
        return self.named

    @property
    def horizon(self) -> int:
        return 0

    @property
    def rollout_horizon(self) -> int:
        """Longer than `horizon` only where the environment ends its episodes by a limit that it does not name."""
        return self.horizon

    @property
    def ends_at_success(self) -> bool:
        """Whether a recording that goes on after its first success is cut there, as a rollout would be."""
        return bool(self.options.get("ends_at_success"))

    @property
    def dense_rule(self) -> Rule:
        """The rule under which the dense reward ranks episodes sensibly."""
        return Dense()

    @property
    def default_rule(self) -> Rule:
        """The rule for data that was never relabelled."""
        return Dense() if self.sparse else self.dense_rule

    def pay(self, dense: float, success: bool) -> float:
        """A step's reward before any rule, given what the environment said."""
        return float(success) if self.sparse else dense

    def normalised_score(self, mean_return: float) -> float | None:
        return None

    @property
    def stages(self) -> tuple[str, ...]:
        """The ways to fail, earliest first."""
        return self.early_end, "Out of time"

    def failed_stage(self, episode: Episode) -> str:
        return self.stages[not episode.terminated]

    # Observations

    @property
    def columns(self) -> dict[str, slice]:
        """Where each named part lies in a flat observation."""
        columns, start = {}, 0
        for key, size in self.layout if self.chosen is None else self.chosen:
            columns[key] = slice(start, start + size)
            start += size
        return columns if columns or self.chosen is not None else {FLAT: slice(None)}

    @property
    def keys(self) -> tuple[str, ...]:
        return *self.cameras, *self.columns

    @property
    def whole(self) -> Self:
        """With its usual observation."""
        return replace(self, chosen=None, cameras=()) if self.chosen is not None else self

    @property
    def extras(self) -> Layout:
        """Parts that the usual observation lacks, and that `from_states` gives."""
        return ()

    def from_states(self, key: str, states: Rows) -> Rows:
        raise NotImplementedError

    def with_own_cameras(self) -> Self:
        """For new data: with every picture that its environment gives as a camera."""
        return self

    def select(self, keys: Sequence[str], *, has_states: bool = True) -> Self:
        """With those of its keys, and of the parts and cameras that follow from states."""
        sizes = dict(self.layout if self.chosen is None else self.chosen) | dict(self.extras if has_states else ())
        cameras = dict.fromkeys([*self.cameras, *(self.camera_names if has_states else ())])
        if [key for key in keys if key in cameras] + [key for key in keys if key not in cameras] == list(self.keys):
            return self
        for key in keys:
            check_choice(f"key for {self.name}", key, [*sizes, *cameras] or self.keys)
        chosen = tuple((key, sizes[key]) for key in keys if key in sizes)
        return replace(self, chosen=chosen, cameras=tuple(key for key in keys if key in cameras))

    def arranged(self, source: "Task", observations: Rows, states: Rows | None) -> Rows:
        """The chosen parts, from `source`'s observations and the states that they were made in."""
        columns = source.columns
        parts = [
            observations[:, columns[key]] if key in columns else self.from_states(key, states)  # type: ignore[arg-type]
            for key in self.columns
        ]
        return np.hstack([observations[:, :0], *parts], dtype=np.float32)

    def photograph(self, states: Rows, scene: Scene, camera: str) -> "Frames":
        """What one of `camera_names` sees. Training and rollouts both get their pictures here."""
        raise NotImplementedError

    def look(self, infos: Sequence[Info], scenes: Sequence[Scene]) -> Pictures:
        """What the cameras see in running episodes, from their environments' last `info`."""
        return np.array(
            [
                [self.photograph(info["state"][None], scene, camera)[0] for camera in self.cameras]
                for info, scene in zip(infos, scenes, strict=True)
            ]
        )

    def in_order(self, parts: Mapping[str, Any], where: str) -> list[Any]:
        """Named parts in the order of the flat observation. Parts that the task does not use are left out."""
        if missing := [key for key in self.keys if key not in parts]:
            raise DtkitError(
                f"{where}: the observation has {', '.join(map(str, parts))}, but lacks {', '.join(missing)}. "
                f"Those of {self} are {', '.join(self.keys)}."
            )
        return [parts[key] for key in self.columns]

    # The simulator

    @property
    def engines(self) -> tuple[Engine, ...]:
        """The first is the default."""
        return ()

    def engine(self, name: str | None = None) -> Engine:
        engines = {engine.name: engine for engine in self.engines}
        if not engines:
            raise DtkitError(
                f"The data of {self.name!r} has no simulator, or observations whose layout is unknown, so it cannot be "
                "rolled out here. Drive the policy from your own loop with reset(target) and act(observation, reward)."
            )
        if name is None:
            return self.engines[0]
        check_choice(f"engine for {self}", name, engines)
        return engines[name]

    def make_env(self, engine: str | None = None, horizon: int | None = None) -> Any:
        chosen = self.engine(engine)
        horizon = self.rollout_horizon if horizon is None else horizon
        check_count("horizon", horizon)
        return self.selecting(self.whole.build(chosen, horizon))

    def selecting(self, env: gymnasium.Env) -> gymnasium.Env:
        """An environment of the `whole` task, with the chosen observations."""
        if self.chosen is None:
            return env
        whole = self.whole

        def arrange(observation: Vector, info: Info) -> Vector:
            return self.arranged(whole, observation[None], info["state"][None] if "state" in info else None)[0]

        return Rearranged(env, arrange, sum(size for _, size in self.chosen))

    def build(self, engine: Engine, horizon: int) -> gymnasium.Env:
        """An environment that pays the dense reward. Its `info` holds `success` and `state`, where it has them."""
        raise NotImplementedError

    @property
    def is_continuous(self) -> bool:
        """Whether its simulator takes amounts as actions, and not choices."""
        if not self.engines:
            return False
        with self.make_env() as env:
            return isinstance(env.action_space, gymnasium.spaces.Box)

    def limit(self, actions: Rows) -> Rows:
        """The actions as the robot takes them."""
        return actions

    def bound(self, given: "Task | None") -> Self:
        """A stored task, with what its user has passed again as task=."""
        if given is not None and given.env != self.env:
            raise DtkitError(f"it holds {self}, not {given}. Leave task= out.")
        return self

    def up_to_date(self, observation: Vector) -> Vector:
        """An observation from a user's own loop, as this task's environment would have given it."""
        return observation

    # Data that was recorded elsewhere

    def check_sizes(self, episode: Episode, where: str) -> None:
        if not self.engines:
            return
        with self.make_env() as env:
            wanted = env.observation_space.shape, env.action_space.shape
        found = episode.observations.shape[1:], episode.actions.shape[1:]
        if found != wanted:
            raise DtkitError(
                f"{where}: observations and actions have shapes {found}, but {self} has {wanted}. "
                "Name the right task, or pass task='custom' to train with no simulator."
            )

    def conform(self, episode: Episode, where: str) -> Episode:
        """An episode without states, as this task would have recorded it. What cannot be the task's is refused."""
        return episode

    def with_dense_reward(self, episode: Episode, where: str) -> Episode:
        """For a file that has no rewards."""
        if self.engines:
            raise DtkitError(f"{where}: it has no rewards, and those of {self} do not follow from its observations.")
        return episode

    def could_pay(self, episode: Episode) -> bool:
        """Whether the episode's rewards can be the dense reward, as far as its observations tell."""
        return True

    def adopt(self, episodes: Sequence[Episode], where: str) -> tuple[list[Episode], Self]:
        """Episodes without states, and the task that pays rollouts in the reward that they carry."""
        self.check_sizes(episodes[0], where)
        episodes = [self.conform(episode, f"{where}, {episode.name}") for episode in episodes]
        can_succeed = self.has_success or any(episode.success for episode in episodes)
        if self.engines and can_succeed and all(np.array_equal(each.dense, each.successes) for each in episodes):
            return episodes, replace(self, sparse=True)
        for episode in episodes:
            if not self.could_pay(episode):
                raise DtkitError(
                    f"{where}, {episode.name}: its rewards are neither the dense reward of {self} nor 1 on success, "
                    "so rollouts could not be paid in them. Give one of those and relabel with a rule of your own, "
                    "or pass task='custom' to train with no simulator."
                )
        return episodes, self

    # Video

    @property
    def step_seconds(self) -> float:
        if not self.cameras:
            raise NoVideo(f"dtkit cannot render {self}.")
        return 1 / self.options.get("control_freq", 20)

    def states_of(self, episode: Episode) -> Rows:
        if episode.states is None:
            raise NoVideo("This episode has no simulator states, so there is nothing to render.")
        return episode.states

    def frames(self, episode: Episode, steps: Int[np.ndarray, " frame"], size: int, camera: View = None) -> "Frames":
        """Pictures of an episode before each of `steps`. Its length stands for its end."""
        if episode.states is None and episode.films:
            check_choice("camera", camera or self.cameras[0], self.cameras)
            film = episode.films[self.cameras.index(str(camera or self.cameras[0]))]
            pictures = read_frames([film] * len(steps), steps.clip(max=len(episode) - 1).tolist())
            return np.array([Image.fromarray(picture).resize((size, size)) for picture in pictures])
        states = self.states_of(episode)
        return self.render(states[steps.clip(max=len(states) - 1)], episode.scene, size, camera)

    def render(self, states: Rows, scene: Scene, size: int, camera: View = None) -> "Frames":
        raise NoVideo(f"dtkit cannot render {self}.")

    # Storage

    def describe(self) -> dict[str, Any]:
        """What runs and datasets store, and `restore_task` reads."""
        engine = self.engines[0].name if self.engines else "none"
        stored = {"name": self.name, "engine": engine, "env": self.env, "options": self.options, "sparse": self.sparse}
        stored |= {"named": self.named} if self.named else {}
        stored |= {"cameras": self.cameras} if self.cameras else {}
        return stored if self.chosen is None else stored | {"chosen": self.chosen}

    def env_args(self) -> dict[str, Any]:
        """How robomimic's files describe it."""
        return {"env_name": self.env or self.name, "type": 2, "env_kwargs": self.options}

    def model_file(self, scene: Scene) -> str | None:
        """The scene as robomimic's files hold it."""
        return None
