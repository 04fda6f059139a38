"""The environment of a task whose observation, reward and success are functions of a state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from dtkit.records.episodes import Episode, Rows, Scene, Vector
from dtkit.support.errors import DtkitError

Info = dict[str, Any]

RENDER_SIZE = 480


class Reading(NamedTuple):
    observation: Vector
    dense: float
    success: bool


def check_action(env: gymnasium.Env, given: Any) -> Vector:
    action = np.asarray(given, dtype=float)
    if action.shape != env.action_space.shape or not np.isfinite(action).all():
        raise DtkitError(f"An action here is finite, with shape {env.action_space.shape}; got {given!r}.")
    return action


class Rearranged(gymnasium.Wrapper):
    """With another observation, which may need the state in `info`."""

    def __init__(self, env: gymnasium.Env, arrange: Callable[[Vector, Info], Any], size: int) -> None:
        super().__init__(env)
        self.arrange = arrange
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self.arrange(observation, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self.arrange(observation, info), reward, terminated, truncated, info


class StateEnv(gymnasium.Env):
    """`read` is the one definition of what a state means. Rollouts and `rebuild` both call it."""

    action_space: gymnasium.spaces.Box
    scene: Scene = ()
    render_mode = "rgb_array"

    def __init__(self, task: Any, horizon: int) -> None:
        self.task = task
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 1 / task.video.step_seconds}
        self.horizon = horizon
        self.steps = 0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Vector, Info]:
        """`options` may hold a `state` and a `scene`, as an episode has them."""
        super().reset(seed=seed)
        options = options or {}
        row, scene = self.sample_start()
        if "state" in options:
            given = np.asarray(options["state"], dtype=float)
            if given.shape != row.shape or not np.isfinite(given).all():
                raise DtkitError(f"A state here is {len(row)} finite numbers; this has shape {given.shape}.")
            row = given
        self.scene = tuple(options.get("scene", ())) or scene
        self.steps = 0
        self.begin(row)
        observation, _, success = self.read()
        return observation, {"success": success, "state": self.state(), "scene": self.scene}

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, Info]:
        self.move(check_action(self, action))
        self.steps += 1
        observation, dense, success = self.read()
        return observation, dense, success, self.steps >= self.horizon, {"success": success, "state": self.state()}

    def render(self) -> Any:
        return self.task.video.render(self.state()[None], self.scene, RENDER_SIZE, None)[0]

    def rebuild(self, states: Rows, actions: Rows, scene: Scene = (), **labels: Any) -> Episode:
        """A reward belongs to the state after its action. Files lack the last such state, so it is simulated."""
        self.scene = scene
        self.begin(states[0])
        readings = [self.read()]
        for row, action in zip(states[1:], actions, strict=False):
            self.command(action)
            self.restore(row)
            readings.append(self.read())
        if len(states) == len(actions):
            self.move(actions[-1])
            readings.append(self.read())
            states = np.vstack([states, self.state()])
        observations, dense, successes = map(np.array, zip(*readings, strict=True))
        return Episode(
            observations=observations[:-1],
            actions=actions.astype(np.float32),
            rewards=dense[1:],
            dense=dense[1:],
            successes=successes[1:],
            final_observation=observations[-1],
            states=states,
            scene=scene,
            terminated=bool(successes[-1]),
            judged=True,
            **labels,
        )

    def sample_start(self) -> tuple[Vector, Scene]:
        raise NotImplementedError

    def begin(self, row: Vector) -> None:
        """Start an episode at `row` in `self.scene`, with a fresh controller."""
        raise NotImplementedError

    def restore(self, row: Vector) -> None:
        """Jump to a state, leaving the controller as it is."""
        raise NotImplementedError

    def command(self, action: Vector) -> None:
        """Update what a state does not hold, such as the gripper's command, as if `action` had been taken."""
        raise NotImplementedError

    def move(self, action: Vector) -> None:
        raise NotImplementedError

    def read(self) -> Reading:
        raise NotImplementedError

    def state(self) -> Vector:
        raise NotImplementedError
