"""Many environments, stepped on all cores."""

import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium

from dtkit.episodes import Vector
from dtkit.workers import Pool

_worker = threading.local()  # each worker, thread or process, keeps its own environments


class Step(NamedTuple):
    observation: Vector
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


def _reset(make_env: Callable[[], gymnasium.Env], seeds: dict[int, int]) -> dict[int, Step]:
    envs = vars(_worker).setdefault("envs", {})
    steps = {}
    for slot, seed in seeds.items():
        if slot not in envs:
            envs[slot] = make_env()
        observation, info = envs[slot].reset(seed=seed)
        steps[slot] = Step(observation.astype("float32"), 0.0, False, False, info)
    return steps


def _step(actions: dict[int, Any]) -> dict[int, Step]:
    steps = {}
    for slot, action in actions.items():
        observation, *rest = _worker.envs[slot].step(action)
        steps[slot] = Step(observation.astype("float32"), *rest)
    return steps


class VectorEnv:
    """Unlike Gymnasium's, it steps only the slots that are asked for. A slot always lives on the same worker."""

    def __init__(self, make_env: Callable[[], gymnasium.Env], pool: Pool) -> None:
        self.make_env = make_env
        self.pool = pool

    def _spread(self, jobs: dict[int, Any], *call: Any) -> dict[int, Step]:
        shares: dict[int, dict[int, Any]] = defaultdict(dict)
        for slot, job in jobs.items():
            shares[slot % len(self.pool.workers)][slot] = job
        futures = [self.pool.submit(worker, *call, share) for worker, share in shares.items()]
        return {slot: step for future in futures for slot, step in future.result().items()}

    def reset(self, seeds: dict[int, int]) -> dict[int, Step]:
        return self._spread(seeds, _reset, self.make_env)

    def step(self, actions: dict[int, Any]) -> dict[int, Step]:
        return self._spread(actions, _step)
