"""LeRobot's steps around a policy. dtkit does its own scaling, so only cameras' names are changed here."""

from typing import Any

from lerobot.processor import RenameObservationsProcessorStep
from lerobot.processor.factory import make_policy_processor_pipelines


def make_dtkit_pre_post_processors(config: Any, preprocessor_overrides: Any = None, **unused: Any) -> Any:
    renaming = (preprocessor_overrides or {}).get("rename_observations_processor", {})
    return make_policy_processor_pipelines([RenameObservationsProcessorStep(**renaming)], [])


make_dtkit_pre_post_processors_from_pretrained = make_dtkit_pre_post_processors
