"""LeRobot's interface around dtkit's own `Policy.act`."""

from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
from jaxtyping import Float
from lerobot.policies import PreTrainedPolicy
from torch import Tensor

from dtkit.run.folder import load_policy
from dtkit.support.errors import DtkitError

from .configuration_dtkit import DtkitConfig


class DtkitPolicy(PreTrainedPolicy):
    config_class = DtkitConfig
    name = "dtkit"

    def __init__(self, config: DtkitConfig, **unused: Any) -> None:
        super().__init__(config)
        self.policy = load_policy(Path(config.pretrained_path) / "run", device="cpu")
        self.reset()

    @classmethod
    def from_pretrained(cls, pretrained_name_or_path: str | Path, *, config: Any = None, **unused: Any) -> Self:
        return cls(config or DtkitConfig.from_pretrained(pretrained_name_or_path))

    def reset(self) -> None:
        self.is_new_episode = True

    def drop_queued_actions(self) -> None:
        """The task has changed, or a person has moved the arm, so the plan no longer holds."""
        self.reset()

    def select_action(self, batch: dict[str, Any], **unused: Any) -> Float[Tensor, "1 action"]:
        """`config.target` may change at any step."""
        policy, config = self.policy, self.config
        if self.is_new_episode:
            policy.reset(config.target, temperature=config.temperature, task=batch.get("task") or None)
            self.is_new_episode = False
        if missing := [name for name in config.input_features if name not in batch]:
            raise DtkitError(f"The robot does not give {', '.join(missing)}. See --rename_map.")
        if any(len(batch[name]) != 1 for name in config.input_features):
            raise DtkitError("A dtkit policy drives one robot at a time.")
        seen = [batch[name][0].cpu().numpy() for name in config.input_features]
        cameras = policy.spec.cameras
        numbers = np.concatenate([np.zeros(0, np.float32), *seen[len(cameras) :]])
        if len(numbers) != policy.model.problem.observations:
            raise DtkitError(f"The robot gives {len(numbers)} readings. README.md lists those of the recordings.")
        observation = dict(zip(cameras, seen, strict=False)) | {
            key: numbers[at] for key, at in policy.spec.slices.items()
        }
        return torch.tensor(policy.act(observation, target=config.target))[None]

    def predict_action_chunk(self, batch: dict[str, Any], **unused: Any) -> NoReturn:
        raise NotImplementedError("A dtkit policy joins its own chunks. Use --inference.type=sync.")

    def forward(self, batch: dict[str, Any]) -> NoReturn:
        raise NotImplementedError("Train this policy with dtkit.")

    def get_optim_params(self) -> NoReturn:
        raise NotImplementedError("Train this policy with dtkit.")
