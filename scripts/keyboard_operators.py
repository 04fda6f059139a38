"""Record Lift or Can with scripted operators that share no code or style with the generated datasets'.

python scripts/keyboard_operators.py lift runs/data/lift-keyboard.hdf5

They imitate teleoperation by keyboard: one axis at a time, at one speed, seen late, with idle spells, careless
grasps and retries. They exist to check that the default recipe does not lean on how its usual data is scripted.
"""

import argparse
from collections import deque
from dataclasses import replace
from pathlib import Path

import numpy as np

import dtkit as dt
from dtkit.tasks import TASKS
from dtkit.tasks.can import BIN

EPISODES = 100  # of each skill
# The size of a key press, the steps by which the operator sees late, and the chance of idling at each step.
SKILLS = {"better": (0.9, 0, 0.01), "okay": (0.65, 1, 0.025), "worse": (0.45, 2, 0.04)}


class Typist:
    def __init__(self, task: str, skill: str, rng: np.random.Generator) -> None:
        self.task, self.rng = task, rng
        self.press, delay, self.idling = SKILLS[skill]
        self.press *= rng.uniform(0.85, 1.1)
        self.seen: deque[np.ndarray] = deque(maxlen=delay + 1)
        self.phase, self.wait, self.grip, self.axis = "above", 0, -1.0, 0
        self.slip = rng.normal(0, 0.01, 3) * (1, 1, 0) + (0, 0, 0.035 * (rng.uniform() < 0.2))

    def _keys(self, error: np.ndarray, within: float) -> np.ndarray | None:
        """Hold one key until its axis is right, tapping it near the end. None on arrival."""
        if np.abs(error).max() < within:
            return None
        if abs(error[self.axis]) < within / 2:
            self.axis = np.abs(error).argmax()
        distance = error[self.axis]
        return np.eye(3)[self.axis] * np.sign(distance) * (self.press if abs(distance) > 0.03 else 0.25)

    def _move(self) -> np.ndarray | None:
        seen = self.seen[0]
        hand, item = seen[:3], seen[TASKS[self.task].pose][:3]
        grip_point = item + self.slip + (0, 0, 0.015 * (self.task == "can"))
        if self.phase in ("up", "across") and seen[7] - seen[8] < 0.01:  # missed: open and try again
            self.phase, self.grip, self.wait, self.slip = "above", -1.0, 5, self.slip / 4
        error, within, following = {
            "above": (grip_point - hand + (0, 0, 0.07), 0.012, "down"),
            "down": (grip_point - hand, 0.008, "up"),
            "up": (np.array([0, 0, 1.0 - hand[2]]), 0.02, "across"),
            "across": (np.r_[BIN - item[:2], 0], 0.03, "done"),
            "done": (np.zeros(3), 1, "done"),
        }[self.phase]
        if (keys := self._keys(error, within)) is None:
            self.phase, self.grip = following, 1.0 if following in ("up", "across") else -1.0
            self.wait = 8 * (following == "up")
        return keys

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        self.seen.append(observation)
        if self.rng.uniform() < self.idling:
            self.wait += self.rng.integers(3, 15)
        keys = None if self.wait else self._move()
        self.wait = max(self.wait - 1, 0)
        return np.r_[np.zeros(3) if keys is None else keys, 0, 0, 0, self.grip]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["lift", "can"])
    parser.add_argument("out", type=Path)
    arguments, episodes = parser.parse_args(), []
    for seed, skill in enumerate(np.repeat(list(SKILLS), EPISODES).tolist()):
        typist = Typist(arguments.task, skill, np.random.default_rng(seed))
        data = dt.collect(arguments.task, typist, 1, seed, quality=skill, horizon=500)
        episodes.append(replace(data[0], origin="generated", source=arguments.out.stem, name=f"demo_{seed}"))
    data = dt.Dataset(episodes, data.spec)
    data.save(arguments.out)
    print(data.table().groupby("quality")[["steps", "success"]].mean())
