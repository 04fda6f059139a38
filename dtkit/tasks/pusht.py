"""Push-T (Chi et al., 2023): push a T-shaped block onto its outline, with a round agent.

A state is the observation itself: the agent's x and y, the block's x and y, and its angle. An action is the
agent's goal. All are in pixels from 0 to 512. The dense reward is the share of the outline that the block covers,
over the 0.95 that counts as success.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box
from PIL import Image, ImageDraw

from dtkit.records.columns import Columns
from dtkit.records.episodes import Episode, Rows, Scene, Vector
from dtkit.records.pictures import Frames, Look, Picture, resized
from dtkit.records.rewards import Shortfall
from dtkit.sim.env import Reading, StateEnv
from dtkit.sim.suite import spare_opencv
from dtkit.support.errors import DtkitError
from dtkit.tasks.task import Engine, Scoring, Sensor, Task, Video, View

if TYPE_CHECKING:
    from shapely import Polygon

SIZE = 512
SUBSTEPS = 10
GOAL = (256, 256, np.pi / 4)
AGENT_RADIUS = 15
TEE = np.array([-60, 60, 60 + 30j, 15 + 30j, 15 + 120j, -15 + 120j, -15 + 30j, -60 + 30j])  # corners, as x + iy


def corners(x: float, y: float, angle: float) -> Rows:
    return (complex(x, y) + TEE * np.exp(1j * angle)).view(float).reshape(-1, 2)


def draw(state: Vector, size: int) -> Picture:
    """In gym-pusht's colours. It is drawn larger and shrunk, so that edges tell places within a pixel."""
    factor = math.ceil(330 / size)
    scale = factor * size / SIZE
    picture = Image.new("RGB", (factor * size,) * 2, "white")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((3 * scale, 3 * scale, 508 * scale, 508 * scale), outline="lightgray", width=round(4 * scale))
    pen.polygon((scale * corners(*GOAL)).ravel().tolist(), "lightgreen")
    pen.ellipse((scale * np.r_[state[:2] - AGENT_RADIUS, state[:2] + AGENT_RADIUS]).tolist(), "royalblue")
    pen.polygon((scale * corners(*state[2:])).ravel().tolist(), "lightslategray")
    return np.asarray(picture.reduce(factor))


def render(states: Rows, scene: Scene, size: int, camera: View = None) -> Frames:
    if camera is not None:
        raise DtkitError("Push-T is only seen from above. Leave camera= out.")
    return np.stack([draw(state, size) for state in states])


def photograph(states: Rows, scene: Scene, look: Look) -> Frames:
    return np.stack([resized(picture, look.shape) for picture in render(states, scene, min(look.shape))])


def outline(x: float, y: float, angle: float) -> "Polygon":
    import shapely  # here, so that the other tasks run without it

    return shapely.polygons(corners(x, y, angle))


@cache
def goal_outline() -> "Polygon":
    return outline(*GOAL)


def coverage(x: float, y: float, angle: float) -> float:
    """gym-pusht's own takes the block's shapes in an order that changes between processes, and its rounding with it."""
    return outline(x, y, angle).intersection(goal_outline()).area / goal_outline().area


class PushTEnv(StateEnv):
    """gym-pusht's world and starts, with a faster step."""

    def __init__(self, task: "PushT", horizon: int) -> None:
        super().__init__(task, horizon)
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        spare_opencv()
        from gym_pusht.envs import PushTEnv as Original

        self.world = Original()
        self.action_space = Box(0, SIZE, (2,))
        self.observation_space = Box(-np.inf, np.inf, (5,))
        self._measured: tuple[object, float] = (None, 0.0)  # the block's last pose, and its coverage

    def sample_start(self) -> tuple[Vector, Scene]:
        self.world.np_random = self.np_random
        return self.world.reset()[0], ()

    def begin(self, row: Vector) -> None:
        self.world._setup()
        self.restore(row)

    def restore(self, row: Vector) -> None:
        # The angle goes first: it turns the block about its centre of mass, which moves its position.
        self.world.block.angle = float(row[4])
        self.world.block.position = row[2:4].tolist()
        self.world.agent.position = row[:2].tolist()

    def _substeps(self, action: Vector) -> Iterator[None]:
        """Set the agent's velocity for each, as gym-pusht's PD controller does. Nothing can push the agent."""
        world, agent = self.world, self.world.agent
        # Points are complex numbers, which Python adds quickly.
        goal, position, velocity = complex(*action), complex(*agent.position), complex(*agent.velocity)
        for _ in range(SUBSTEPS):
            velocity += (world.k_p * (goal - position) - world.k_v * velocity) * world.dt
            position += velocity * world.dt
            agent.velocity = velocity.real, velocity.imag
            yield

    def command(self, action: Vector) -> None:
        """A state lacks the agent's velocity, which its controller gives exactly."""
        for _ in self._substeps(action):
            pass

    def move(self, action: Vector) -> None:
        for _ in self._substeps(action):
            self.world.space.step(self.world.dt)

    def read(self) -> Reading:
        state = self.state()
        pose = state[2:].tolist()
        if pose != self._measured[0]:
            self._measured = pose, coverage(*pose)
        share = self._measured[1] / self.world.success_threshold
        return Reading(state.astype(np.float32), min(share, 1.0), bool(share > 1))

    def state(self) -> Vector:
        return self.world.get_obs()


@dataclass(frozen=True)
class PushT(Task):
    name: str = "pusht"
    env: str = "gym_pusht/PushT-v0"

    activity = "push a T-shaped block onto its outline"
    columns = Columns.declare(
        {
            "observation": {"agent_pos": ("position", 2), "block_pose": "planar pose"},
            "action": {"goal": ("target", 2, "agent_pos")},
            "mirror": GOAL,
        }
    )
    sensors = MappingProxyType({"pixels": Sensor(0, photograph)})
    horizon = 300
    # No recorded episode succeeds, so a bonus would never be paid, and summed coverage favours the slow.
    scoring = Scoring(Shortfall(), ends_at_success=True, has_score=True, reward_limits=(0, 1))
    video = Video(0.1, render)
    engines = (Engine("pymunk", processes=True),)

    def build(self, engine: Engine, horizon: int) -> PushTEnv:
        return PushTEnv(self, horizon)

    def stages(self, episode: Episode) -> dict[str, bool]:
        """Whether it moved the block, and covered half of the outline."""
        states = episode.observations if episode.states is None else episode.states
        return {"reach": bool(np.ptp(states[:, 2:], 0).any()), "push": episode.dense.max() >= 0.5, "place": False}

    def check_columns(self, states: Rows, actions: Rows, where: str) -> None:
        """The agent moves toward its action, and an angle is no position."""
        toward = actions[:-1] - states[:-1, :2]
        moved = np.diff(states[:, :2], axis=0)
        follows = (toward * moved).sum() >= 0.5 * np.linalg.norm(toward) * np.linalg.norm(moved)
        if not follows or np.abs(states[:, 4]).max() > 2 * np.pi + 1e-3 or states[:, :4].max() < 2 * np.pi:
            raise DtkitError(
                f"{where}: these cannot be the observations and actions of Push-T. An observation is the agent's x and "
                "y, the block's x and y, and its angle, and an action is the agent's goal: all in pixels and radians."
            )

    def with_dense_reward(self, episode: Episode, where: str) -> Episode:
        self.check_columns(episode.observations, episode.actions, where)
        states = episode.observations
        if episode.final_observation is not None:
            states = np.vstack([states, episode.final_observation])
        rebuilt = PushTEnv(self, self.horizon).rebuild(states.astype(float), episode.actions.astype(float))
        successes = rebuilt.successes.copy()
        if episode.final_observation is None:  # the last step is simulated, and only a recording proves a success
            successes[-1] = episode.successes[-1]
        labels: dict[str, Any] = episode.labels | {"terminated": bool(successes[-1]), "judged": True}
        return replace(rebuilt, successes=successes, **labels)

    def conform(self, episode: Episode, where: str) -> Episode:
        """Rewards that are the coverage, with or without the 0.95, give way to the exact ones."""
        rebuilt = self.with_dense_reward(episode, where)
        if np.abs(rebuilt.dense - episode.dense).max() < 0.06:
            return rebuilt
        return replace(rebuilt, dense=episode.dense, rewards=episode.dense)

    def could_pay(self, episode: Episode) -> bool:
        return np.allclose(self.with_dense_reward(episode, episode.name).dense, episode.dense, atol=1e-3)
