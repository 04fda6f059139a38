"""Runs in LeRobot's own environment, where dtkit is only what an export installed.

python lerobot_side.py record FOLDER          # the SO-100's episodes, by LeRobot's own writer
python lerobot_side.py drive EXPORT TARGET    # stock `lerobot-rollout`, with the simulator as its robot
"""

import json
import sys
from dataclasses import dataclass

import numpy as np
import so100
from lerobot.datasets import LeRobotDataset
from lerobot.robots import Robot, RobotConfig
from lerobot.scripts import lerobot_rollout
from lerobot.utils.feature_utils import hw_to_dataset_features

READINGS = [f"{part}_{index}.pos" for part, size in so100.PARTS.items() for index in range(size)]
COMMANDS = [*(f"key_{index}.vel" for index in range(6)), "joints_5.pos"]
GOOD, SPOILED, STARTS = 80, 6, 20
outcomes = []


def readings(observation):
    return np.concatenate([observation[part] for part in so100.PARTS], -1)


@RobotConfig.register_subclass("simulated")
@dataclass
class SimulatedConfig(RobotConfig):
    seed: int = 0


class Simulated(Robot):
    config_class, name = SimulatedConfig, "simulated"
    observation_features, action_features = dict.fromkeys(READINGS, float), dict.fromkeys(COMMANDS, float)
    is_connected = is_calibrated = True

    def __init__(self, config):
        super().__init__(config)
        self.config, self.env, self.steps = config, so100.make(), 0

    def connect(self, calibrate=True):
        self.seen, _ = self.env.reset(seed=self.config.seed)

    def get_observation(self):
        return dict(zip(READINGS, readings(self.seen).tolist(), strict=True))

    def send_action(self, action):
        self.seen, _, success, is_late, _ = self.env.step(np.array([action[name] for name in COMMANDS]))
        self.steps += 1
        if success or is_late:
            outcomes.append({"success": success, "steps": self.steps})
            raise KeyboardInterrupt  # as its owner would stop it
        return action

    def calibrate(self):
        pass

    configure = disconnect = calibrate


def record(folder):
    """The last few stop halfway. The others go on for a second after their success, as a person's would."""
    features = hw_to_dataset_features(Simulated.observation_features, "observation")
    features |= hw_to_dataset_features(Simulated.action_features, "action")
    dataset = LeRobotDataset.create("test/so100", 10, root=folder, features=features, use_videos=False)
    observations, actions, *_ = so100.recordings()
    for index in range(GOOD + SPOILED):
        length = len(actions[index])
        for step in np.r_[:length, [length - 1] * 10] if index < GOOD else range(length // 2):
            state, action = readings(observations[index])[step], actions[index][step]
            dataset.add_frame({"observation.state": np.float32(state), "action": np.float32(action), "task": "Carry"})
        dataset.save_episode()
    dataset.finalize()


def drive(export, target):
    for seed in range(STARTS):
        robot = ["--robot.type=simulated", f"--robot.seed={seed}", "--return_to_initial_position=false"]
        sys.argv[1:] = [*robot, f"--policy.path={export}", f"--policy.target={target}", "--fps=5000"]
        lerobot_rollout.main()
    print(json.dumps(outcomes))


if __name__ == "__main__":
    {"record": record, "drive": drive}[sys.argv[1]](*sys.argv[2:])
