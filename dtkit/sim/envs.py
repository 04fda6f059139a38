"""Choosing a task's environment."""

from typing import Any

import gymnasium

from dtkit.errors import DtkitError, check_choice, check_count
from dtkit.sim.tasks import Task, find_task


def choose_engine(task: Task, engine: str | None) -> str:
    if task.engine == "none":
        raise DtkitError(
            f"The data of {task.name!r} has no simulator, or observations whose layout is unknown, so it cannot be "
            "rolled out here. Drive the policy from your own loop with reset(target) and act(observation, reward)."
        )
    engines = ("compiled", "robosuite") if task.engine == "compiled" else (task.engine,)
    check_choice(f"engine for {task}", engine or task.engine, engines)
    return engine or task.engine


def make_env(task: str | Task, *, engine: str | None = None, horizon: int | None = None) -> gymnasium.Env[Any, Any]:
    """A Gymnasium environment with the task's dense reward. `info` holds `success` and the simulator's `state`."""
    task = find_task(task)
    engine, horizon = choose_engine(task, engine), task.horizon if horizon is None else horizon
    check_count("horizon", horizon)
    # Each engine takes a second or so to import.
    if engine == "compiled":
        from dtkit.sim.compiled import CompiledEnv

        return CompiledEnv(task, horizon)
    if engine == "robosuite":
        from dtkit.sim.stock import StockEnv

        return StockEnv(task, horizon)
    from dtkit.sim.gym import GymEnv

    return GymEnv(task, horizon)
