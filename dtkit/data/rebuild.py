"""Observations, dense rewards and success, worked out again from what a file recorded."""

from typing import Any

import numpy as np

from dtkit.episodes import Episode, Rows
from dtkit.errors import DtkitError
from dtkit.sim import sensing
from dtkit.sim.base import ArmEnv

PANDA_ELBOW = 4  # its place in a state row; it bends one way only, unlike those of the other arms


def check_recording(env: ArmEnv, states: Rows, actions: Rows, where: str) -> None:
    wanted, found = (env.state().shape, env.action_space.shape), (states.shape[1:], actions.shape[1:])
    if found != wanted or (env.task.engine == "compiled" and states[0, PANDA_ELBOW] > 0):
        raise DtkitError(
            f"{where}: its states and actions, of shapes {found}, are not those of {env.task} with its robot and "
            f"controller, {wanted}. Check task= and `env_args`, and keep each task in a file of its own."
        )
    rate, gap = env.task.options.get("control_freq", 20), np.median(np.diff(states[:, 0])) if len(states) > 1 else 0
    if gap > 0 and abs(gap * rate - 1) > 0.1:
        raise DtkitError(
            f"{where}: its states are {gap:.3g} s apart, not at {rate} Hz. Set `control_freq` in `env_args`."
        )


def from_states(env: ArmEnv, states: Rows, actions: Rows, scene: tuple[float, ...], **labels: Any) -> Episode:
    """A reward belongs to the state after its action. Files lack the last such state, so it is simulated."""
    arm = env.task.options.get("controller_configs", {}).get("body_parts", {}).get("right", {})
    if arm.get("input_type") != "absolute":  # the robot did what the controller clipped them to
        actions = actions.clip(env.action_space.low, env.action_space.high)  # type: ignore[attr-defined]
    env.scene = scene
    env.begin(states[0])
    readings = [env.read()]
    for row, action in zip(states[1:], actions, strict=False):
        env.command_gripper(action)
        env.restore(row)
        readings.append(env.read())
    if len(states) == len(actions):
        env.move(actions[-1])
        readings.append(env.read())
        states = np.vstack([states, env.state()])
    seen, dense, successes = (np.array(part) for part in zip(*readings, strict=True))
    steps = seen[:-1], actions.astype(np.float32), dense[1:], dense[1:], successes[1:]
    return Episode(*steps, seen[-1], states, scene, **labels)


def in_known_layout(task: str, stored: Rows) -> Rows | None:
    """Stored observations in dtkit's layout, or None if they match no robosuite release.

    Releases moved and negated parts of `object` but kept its size. An observation states the item's
    place twice, in the world and from the hand, so the layout is the one under which the two agree.
    """
    if stored.shape[1] != (19 if task == "lift" else 23):
        return None
    layouts = [(9, 16, 1), (9, 16, -1)] if task == "lift" else [(16, 9, 1), (9, 16, 1)]
    for pose, offset, sign in layouts:
        rebuilt = np.array([sensing.observe(task, row[:9], row[pose : pose + 7]) for row in stored.tolist()])
        ours = rebuilt[:, 16:19] if task == "lift" else rebuilt[:, 9:12]
        if np.median(np.abs(ours - sign * stored[:, offset : offset + 3]).max(1)) < 0.02:  # 1.5's is a step late
            return rebuilt
    return None
