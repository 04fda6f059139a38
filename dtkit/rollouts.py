"""The loop that turns an actor and some seeds into episodes."""

from collections.abc import Callable, Sequence
from functools import partial

import loky
import numpy as np
from jaxtyping import Shaped

from dtkit.episodes import Episode, Running
from dtkit.errors import check_count
from dtkit.progress import progress_bar
from dtkit.sim.vector import Step, VectorEnv
from dtkit.tasks.task import Engine, Task
from dtkit.workers import Pool

Actor = Callable[[Running], Shaped[np.ndarray, "running ..."]]

PURPOSES = ("evaluation", "collection", "generation", "monitoring")
WORTH_PROCESSES = 16  # episodes. Fewer end before a process has started.


def episode_seeds(purpose: str, seed: int, episodes: int) -> range:
    """Seeds that no other purpose or `seed` shares, so an evaluation never starts where the data did."""
    check_count("episodes", episodes)
    check_count("seed", seed, 0)
    first = (int(seed) * len(PURPOSES) + PURPOSES.index(purpose)) * 2**32
    return range(first, first + episodes)


def _pool(engine: Engine, episodes: int, workers: int | None) -> Pool:
    workers = loky.cpu_count() if workers is None else workers
    check_count("workers", workers)
    workers = min(workers, episodes, engine.batch)
    if engine.processes and workers > 1 and episodes >= WORTH_PROCESSES:
        return Pool(workers, processes=True)
    return Pool(workers if engine.threads else 1, processes=False)


def _succeeded(step: Step) -> bool:
    return step.info.get("success", False)


def _episode(task: Task, steps: list[Step], actions: list[np.ndarray], seed: int) -> Episode:
    start, *after = steps
    dense = np.array([task.pay(step.reward, _succeeded(step)) for step in after])
    return Episode(
        observations=np.array([step.observation for step in steps[:-1]]),
        actions=np.array(actions, dtype=np.float32 if np.ndim(actions[0]) else np.int64),
        rewards=dense,
        dense=dense,
        successes=np.array([_succeeded(step) for step in after]),
        final_observation=steps[-1].observation,
        states=np.array([step.info["state"] for step in steps]) if "state" in start.info else None,
        scene=start.info.get("scene", ()),
        terminated=bool(steps[-1].terminated),
        judged=any("success" in step.info for step in after),
        origin="rollout",
        seed=seed,
    )


def _running(task: Task, slots: list[int], latest: list[Step]) -> Running:
    return Running(
        slots=np.array(slots),
        observations=np.array([step.observation for step in latest]),
        dense=np.array([task.pay(step.reward, _succeeded(step)) for step in latest]),
        successes=np.array([_succeeded(step) for step in latest]),
    )


def roll_out(
    task: Task,
    actor_for: Callable[[slice], Actor],
    seeds: Sequence[int],
    *,
    horizon: int | None = None,
    engine: str | None = None,
    workers: int | None = None,
    to_horizon: bool = False,
    one_at_a_time: bool = False,
    label: str | None = None,
) -> list[Episode]:
    """One episode a seed, in batches. `actor_for` gets the part of `seeds` in a batch.

    `to_horizon` goes on where the environment would terminate. `label` names a progress bar.
    """
    chosen = task.engine(engine)
    size = 1 if one_at_a_time else chosen.batch
    pool = _pool(chosen, 1 if one_at_a_time else len(seeds), workers)
    envs = VectorEnv(partial(task.make_env, engine, horizon), pool)
    episodes: list[Episode] = []
    with pool, progress_bar(label, len(seeds), "episode") as bar:
        for first in range(0, len(seeds), size):
            batch = slice(first, first + size)
            actor = actor_for(batch)
            starts = envs.reset(dict(enumerate(seeds[batch])))
            steps = {slot: [start] for slot, start in starts.items()}
            taken: dict[int, list[np.ndarray]] = {slot: [] for slot in steps}
            slots = sorted(steps)
            while slots:
                running = _running(task, slots, [steps[slot][-1] for slot in slots])
                actions = dict(zip(slots, actor(running), strict=True))
                for slot, step in envs.step(actions).items():
                    steps[slot].append(step)
                    taken[slot].append(actions[slot])
                    if step.truncated or (step.terminated and not to_horizon):
                        slots.remove(slot)
                        bar.update()
            episodes += [_episode(task, steps[slot], taken[slot], seed) for slot, seed in enumerate(seeds[batch])]
    return episodes
