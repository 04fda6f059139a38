"""A cart must raise its flag, wait for a door to open, and drive through. Its scripted driver dawdles."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import dtkit as dt

DOOR, GOAL = 1.0, 1.5


class Door(gymnasium.Env):
    """An action is a key press, which rests at 0, and the flag's height, which is held."""

    observation_space = Box(-9, 9, (3,))
    action_space = Box(-1, 1, (2,))

    def observe(self):
        return np.float32([self.place, self.flag, self.wait <= 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.flag, self.wait = self.np_random.uniform(0, 0.2), 0.0, self.np_random.integers(5, 20)
        return self.observe(), {}

    def step(self, action):
        self.place += 0.04 * np.clip(action[0], -1, 1)
        self.flag = action[1]
        has_crashed = self.place > DOOR and self.wait > 0
        self.wait -= self.place > 0.7
        success = bool(self.place > GOAL and self.flag > 0.5 and not has_crashed)
        return self.observe(), 0.0, bool(has_crashed or success), False, {"success": success}


def make():
    return gymnasium.wrappers.TimeLimit(Door(), 300)


def recordings(count=60, seed=0):
    """Each episode's observations and actions."""
    rng, episodes = np.random.default_rng(seed), []
    for _ in range(count):
        env, steps, done, eagerness = Door(), [], False, rng.uniform(0.25, 0.45)
        seen, _ = env.reset(seed=int(rng.integers(10**6)))
        while not done:
            place, _, is_open = seen
            action = np.float32([rng.random() < eagerness and (place < 0.8 or is_open), place > 0.4])
            steps.append((seen, action))
            seen, _, done, *_ = env.step(action)
        episodes.append([np.array(part) for part in zip(*steps, strict=True)])
    return [list(part) for part in zip(*episodes, strict=True)]


def dataset(count=60):
    data = dt.Dataset.from_arrays(*recordings(count), success=[True] * count, task=make)
    return dt.relabel(data, dt.SuccessBonus(400))
