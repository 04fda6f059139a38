"""Many environments, stepped on all cores."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium

from dtkit.records.episodes import Vector
from dtkit.support.workers import Pool

Envs = dict[int, gymnasium.Env]  # by slot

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


class VectorEnv:
    """Unlike Gymnasium's, it steps only the slots that are asked for."""

    def __init__(self, make_env: Callable[[], gymnasium.Env], pool: Pool) -> None:
        self.make_env = make_env
        self.pool = pool
        self.envs: Envs = {}

    def _spread(self, jobs: dict[int, Any], *call: Any) -> dict[int, Step]:
        """A process keeps its slots. Threads can take any, so they stay evenly loaded as episodes end."""
        shares: dict[int, dict[int, Any]] = defaultdict(dict)
        for place, (slot, job) in enumerate(jobs.items()):
            shares[(slot if self.pool.processes else place) % len(self.pool.workers)][slot] = job
        envs = () if self.pool.processes else (self.envs,)
        futures = [self.pool.submit(worker, *call, share, *envs) for worker, share in shares.items()]
        return {slot: step for future in futures for slot, step in future.result().items()}

    def reset(self, seeds: dict[int, int]) -> dict[int, Step]:
        return self._spread(seeds, _reset, self.make_env)

    def step(self, actions: dict[int, Any]) -> dict[int, Step]:
        return self._spread(actions, _step)
