"""The loop that turns an actor and some seeds into episodes."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Int, Shaped

from dtkit.episodes import Episode
from dtkit.errors import check_count
from dtkit.progress import progress_bar
from dtkit.sim.envs import choose_engine
from dtkit.sim.fleet import Fleet, Step
from dtkit.sim.tasks import Task

# Takes the slots still running, their observations and their last dense rewards; returns their actions.
Actor = Callable[
    [Int[np.ndarray, " live"], Float[np.ndarray, "live observation"], Float[np.ndarray, " live"]],
    Shaped[np.ndarray, "live ..."],
]

PURPOSES = ("evaluation", "collection", "generation", "monitoring")


def episode_seeds(purpose: str, seed: int, episodes: int) -> range:
    """Seeds that no other purpose or `seed` shares, so an evaluation never starts where the data did."""
    check_count("episodes", episodes)
    check_count("seed", seed, 0)
    first = (int(seed) * len(PURPOSES) + PURPOSES.index(purpose)) * 2**32
    return range(first, first + episodes)


def _episode(steps: list[Step], actions: list[np.ndarray], seed: int) -> Episode:
    dense = np.array([step.reward for step in steps[1:]])
    start = steps[0].info
    return Episode(
        observations=np.array([step.observation for step in steps[:-1]]),
        actions=np.array(actions, dtype=np.float32 if np.ndim(actions[0]) else np.int64),
        rewards=dense,
        dense=dense,
        successes=np.array([step.info["success"] for step in steps[1:]]),
        final_observation=steps[-1].observation,
        states=np.array([step.info["state"] for step in steps]) if "state" in start else None,
        scene=start.get("scene", ()),
        origin="rollout",
        seed=seed,
    )


def roll_out(
    task: Task,
    actor_for: Callable[[slice], Actor],
    seeds: Sequence[int],
    *,
    horizon: int | None = None,
    engine: str | None = None,
    workers: int | None = None,
    past_success: bool = False,
    one_at_a_time: bool = False,
    label: str | None = None,
) -> list[Episode]:
    """One episode a seed, in waves. `actor_for` gets the part of `seeds` in a wave; `label` names a progress bar."""
    horizon = task.horizon if horizon is None else horizon
    check_count("workers", 1 if workers is None else workers)
    episodes: list[Episode] = []
    fleet = Fleet(task, choose_engine(task, engine), horizon, 1 if one_at_a_time else len(seeds), workers)
    size = 1 if one_at_a_time else fleet.slots
    with fleet, progress_bar(label, len(seeds), "episode") as bar:
        for first in range(0, len(seeds), size):
            wave = slice(first, first + size)
            actor = actor_for(wave)
            steps = {slot: [step] for slot, step in fleet.reset(dict(enumerate(seeds[wave]))).items()}
            taken: dict[int, list[np.ndarray]] = {slot: [] for slot in steps}
            live = sorted(steps)
            while live:
                observations = np.array([steps[slot][-1].observation for slot in live])
                rewards = np.array([steps[slot][-1].reward for slot in live])
                actions = dict(zip(live, actor(np.array(live), observations, rewards), strict=True))
                for slot, step in fleet.step(actions).items():
                    steps[slot].append(step)
                    taken[slot].append(actions[slot])
                    if step.truncated or ((step.terminated or step.info["success"]) and not past_success):
                        live.remove(slot)
                        bar.update()
            episodes += [_episode(steps[slot], taken[slot], seed) for slot, seed in enumerate(seeds[wave])]
    return episodes
