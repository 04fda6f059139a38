"""Many environments, stepped on all cores."""

import threading
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import loky

from dtkit.episodes import Vector
from dtkit.sim.envs import make_env
from dtkit.sim.tasks import Task

_worker = threading.local()  # each worker, thread or process, keeps its own environments


class Step(NamedTuple):
    observation: Vector
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


def _reset(recipe: tuple[Task, str, int], seeds: dict[int, int]) -> dict[int, Step]:
    task, engine, horizon = recipe
    envs = vars(_worker).setdefault("envs", {})
    steps = {}
    for slot, seed in seeds.items():
        if slot not in envs:
            envs[slot] = make_env(task, engine=engine, horizon=horizon)
        observation, info = envs[slot].reset(seed=seed)
        steps[slot] = Step(observation.astype("float32"), 0.0, False, False, info)
    return steps


def _step(actions: dict[int, Any]) -> dict[int, Step]:
    steps = {}
    for slot, action in actions.items():
        observation, *rest = _worker.envs[slot].step(action)
        steps[slot] = Step(observation.astype("float32"), *rest)
    return steps


class Fleet:
    """Slot `n` always lives on worker `n % workers`."""

    def __init__(self, task: Task, engine: str, horizon: int, episodes: int, workers: int | None) -> None:
        self._recipe = task, engine, horizon
        workers = min(workers or loky.cpu_count(), episodes)
        # The compiled step frees the GIL. The others need processes, which pay only for longer jobs,
        # and which would not know an environment that the user registered.
        portable = engine == "robosuite" or task.is_walker
        processes = portable and workers > 1 and episodes >= 16
        if engine != "compiled" and not processes:
            workers = 1
        # A stock environment weighs 100 MB. The others' batch is fixed, so that rounding is too.
        self.slots = 8 if engine == "robosuite" else 128
        pool = loky.ProcessPoolExecutor if processes else ThreadPoolExecutor
        self._workers: list[Executor] = [pool(1) for _ in range(min(workers, self.slots))]

    def _spread(self, jobs: dict[int, Any], *call: Any) -> dict[int, Step]:
        shares: dict[Executor, dict[int, Any]] = {}
        for slot, job in jobs.items():
            shares.setdefault(self._workers[slot % len(self._workers)], {})[slot] = job
        futures = [worker.submit(*call, share) for worker, share in shares.items()]
        return {slot: step for future in futures for slot, step in future.result().items()}

    def reset(self, seeds: dict[int, int]) -> dict[int, Step]:
        return self._spread(seeds, _reset, self._recipe)

    def step(self, actions: dict[int, Any]) -> dict[int, Step]:
        return self._spread(actions, _step)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for worker in self._workers:
            worker.shutdown()
