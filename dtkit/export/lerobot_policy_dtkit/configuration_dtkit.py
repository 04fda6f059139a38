"""What `config.json` holds, and `lerobot-rollout` can set as `--policy.NAME`."""

from dataclasses import dataclass

from lerobot.configs import PreTrainedConfig


@PreTrainedConfig.register_subclass("dtkit")
@dataclass
class DtkitConfig(PreTrainedConfig):
    target: float | None = None  # the return to ask for
    temperature: float | None = None
    action_feature_names: list[str] | None = None  # LeRobot puts the robot's joints in this order

    # LeRobot needs the rest only to train.
    observation_delta_indices = action_delta_indices = reward_delta_indices = None

    def get_optimizer_preset(self) -> None:
        raise NotImplementedError("Train this policy with dtkit.")

    def get_scheduler_preset(self) -> None:
        raise NotImplementedError("Train this policy with dtkit.")

    def validate_features(self) -> None:
        """dtkit checks each observation as it comes."""
