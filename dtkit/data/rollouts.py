"""The loop that turns an actor and some seeds into episodes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import gymnasium
import loky
import numpy as np
from jaxtyping import Shaped
from tqdm import tqdm

from dtkit.records.episodes import Episode, Rows, Running, Vector
from dtkit.records.films import keep_film
from dtkit.records.pictures import Pictures
from dtkit.support.errors import DtkitError, check_count
from dtkit.support.progress import progress_bar
from dtkit.support.workers import Pool
from dtkit.tasks.gym import Gym
from dtkit.tasks.spec import Spec
from dtkit.tasks.task import Engine

Actor = Callable[[Running], Shaped[np.ndarray, "running ..."]]
Envs = dict[int, gymnasium.Env]  # by slot

# Each has a block of 2**31 seeds, of the eight that one `seed` stands for.
PURPOSES = {"evaluation": 0, "collection": 2, "practice": 3, "generation": 4, "monitoring": 6, "comparison": 7}
WORTH_PROCESSES = 16  # episodes. Fewer end before a process has started.
REPLAYED = 10  # steps, to check an environment by

_process_envs: Envs = {}  # those of this worker process


class Step(NamedTuple):
    observation: Vector
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


def _reset(make_env: Callable[[], gymnasium.Env], seeds: dict[int, int], envs: Envs = _process_envs) -> dict[int, Step]:
    steps = {}
    for slot, seed in seeds.items():
        if slot not in envs:
            envs[slot] = make_env()
        observation, info = envs[slot].reset(seed=seed)
        steps[slot] = Step(observation.astype("float32"), 0.0, False, False, info)
    return steps


def _step(actions: dict[int, Any], envs: Envs = _process_envs) -> dict[int, Step]:
    steps = {}
    for slot, action in actions.items():
        observation, reward, terminated, truncated, info = envs[slot].step(action)
        steps[slot] = Step(observation.astype("float32"), float(reward), terminated, truncated, info)
    return steps


def episode_seeds(purpose: str, seed: int, episodes: int) -> range:
    """Seeds that no other purpose or `seed` shares, so an evaluation never starts where the data did."""
    check_count("episodes", episodes)
    check_count("seed", seed, 0)
    first = (8 * int(seed) + PURPOSES[purpose]) * 2**31
    return range(first, first + episodes)


def _pool(engine: Engine, episodes: int, workers: int | None) -> Pool:
    workers = loky.cpu_count() if workers is None else workers
    check_count("workers", workers)
    workers = min(workers, episodes, engine.batch)
    if engine.processes and workers > 1 and episodes >= WORTH_PROCESSES:
        return Pool(workers, processes=True)
    return Pool(workers if engine.threads else 1, processes=False)


def _episode(spec: Spec, steps: list[Step], actions: list[np.ndarray], seed: int) -> Episode:
    start, *after = steps
    successes = np.array([step.info.get("success", False) for step in after])
    dense = 1.0 * successes if spec.sparse else np.array([step.reward for step in after])
    return Episode(
        observations=np.array([step.observation for step in steps[:-1]]),
        actions=np.array(actions, dtype=np.float32 if np.ndim(actions[0]) else np.int64),
        rewards=dense,
        dense=dense,
        successes=successes,
        final_observation=steps[-1].observation,
        states=np.array([step.info["state"] for step in steps]) if "state" in start.info else None,
        scene=start.info.get("scene", ()),
        terminated=bool(steps[-1].terminated),
        judged=any("success" in step.info for step in after),
        origin="rollout",
        seed=seed,
        films=tuple(
            keep_film((step.info["pictures"][camera] for step in steps), len(actions), None, camera, is_only_copy=True)
            for camera in (spec.cameras if "pictures" in start.info else ())
        ),
    )


def _running(spec: Spec, slots: list[int], episodes: list[list[Step]], seeds: Sequence[int]) -> Running:
    latest = [steps[-1] for steps in episodes]

    def look() -> Pictures:
        scenes = [steps[0].info.get("scene", ()) for steps in episodes]
        each = zip(latest, scenes, slots, strict=True)
        return np.array([spec.pictures(step.info, scene, seeds[slot]) for step, scene, slot in each])

    return Running(
        slots=np.array(slots),
        observations=np.array([step.observation for step in latest]),
        dense=np.array([step.reward for step in latest]),
        successes=np.array([step.info.get("success", False) for step in latest]),
        look=look,
    )


def _check_independent(spec: Spec, episode: Episode) -> None:
    """Episodes run side by side, each in an environment of its own. That must be as if they ran one after another."""

    def replay(env: Any) -> Rows:
        start, _ = env.reset(seed=episode.seed)
        return np.array([start, *(env.step(action)[0] for action in episode.actions[:-1][:REPLAYED])])

    def agree(first: Rows, second: Rows) -> bool:
        return bool((np.abs(first - second) <= 1e-3 * np.abs(first).max(initial=0)).all())

    with spec.make_env() as env:
        fresh, again = replay(env), replay(env)
        if agree(fresh, again) and agree(fresh, episode.observations[: len(fresh)]):
            return
        with spec.make_env() as other:
            if other.unwrapped is env.unwrapped:
                raise DtkitError(f"{spec} gives the same environment each time. Make a new one inside that function.")
            if agree(fresh, replay(other)):  # or else it is only unseeded, which harms no score
                raise DtkitError(
                    f"An episode of {spec} depends on other episodes, so its score would not be that of your own loop. "
                    "Draw randomness from self.np_random, and keep no state across resets or between environments. "
                    "NormalizeObservation keeps some, and dtkit scales observations itself."
                )


class Simulator:
    """Environments and their workers, which last for as many batches of about `episodes` as are asked of them.

    Unlike Gymnasium's vectors, it steps only the episodes that are still running.
    """

    def __init__(
        self,
        spec: Spec,
        episodes: int,
        *,
        horizon: int | None = None,
        engine: str | None = None,
        workers: int | None = None,
        to_horizon: bool = False,
        one_at_a_time: bool = False,
        keep_pictures: bool = False,
    ) -> None:
        """`to_horizon` goes on where the environment would terminate. `keep_pictures` films those that it gives."""
        chosen = spec.engine(engine)
        self.spec = spec
        self.to_horizon = to_horizon
        self.keep_pictures = keep_pictures
        self.is_checked = one_at_a_time or not isinstance(spec.task, Gym)
        self.size = 1 if one_at_a_time else chosen.batch
        self.pool = _pool(chosen, 1 if one_at_a_time else episodes, workers)
        self.make_env = partial(spec.make_env, engine, horizon)
        self.envs: Envs = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.pool.__exit__(*error)

    def _spread(self, jobs: dict[int, Any], *call: Any) -> dict[int, Step]:
        """A process keeps its slots. Threads can take any, so they stay evenly loaded as episodes end."""
        shares: dict[int, dict[int, Any]] = defaultdict(dict)
        for place, (slot, job) in enumerate(jobs.items()):
            shares[(slot if self.pool.processes else place) % len(self.pool.workers)][slot] = job
        envs = () if self.pool.processes else (self.envs,)
        futures = [self.pool.submit(worker, *call, share, *envs) for worker, share in shares.items()]
        return {slot: step for future in futures for slot, step in future.result().items()}

    def _batch(self, actor: Actor, seeds: Sequence[int], bar: tqdm) -> list[Episode]:
        starts = self._spread(dict(enumerate(seeds)), _reset, self.make_env)
        steps = {slot: [start] for slot, start in starts.items()}
        taken: dict[int, list[np.ndarray]] = {slot: [] for slot in steps}
        slots = sorted(steps)
        while slots:
            running = _running(self.spec, slots, [steps[slot] for slot in slots], seeds)
            actions = dict(zip(slots, actor(running), strict=True))
            for slot, step in self._spread(actions, _step).items():
                if not self.keep_pictures:
                    steps[slot][-1].info.pop("pictures", None)
                steps[slot].append(step)
                taken[slot].append(actions[slot])
                if step.truncated or (step.terminated and not self.to_horizon):
                    slots.remove(slot)
                    bar.update()
        episodes = [_episode(self.spec, steps[slot], taken[slot], seed) for slot, seed in enumerate(seeds)]
        if not self.is_checked:
            _check_independent(self.spec, episodes[0])
            self.is_checked = True
        return episodes

    def roll_out(self, actor_for: Callable[[slice], Actor], seeds: Sequence[int], bar: tqdm) -> list[Episode]:
        """One episode a seed, in batches. `actor_for` gets the part of `seeds` in a batch."""
        batches = (slice(first, first + self.size) for first in range(0, len(seeds), self.size))
        return [episode for batch in batches for episode in self._batch(actor_for(batch), seeds[batch], bar)]


def roll_out(
    spec: Spec, actor_for: Callable[[slice], Actor], seeds: Sequence[int], *, label: str | None = None, **options: Any
) -> list[Episode]:
    """In a `Simulator` of its own, with those options. `label` names a progress bar."""
    with Simulator(spec, len(seeds), **options) as simulator, progress_bar(label, len(seeds), "episode") as bar:
        return simulator.roll_out(actor_for, seeds, bar)
