"""A user's own backbone, head or method."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

from dtkit.method.config import Config
from dtkit.support.errors import DtkitError

Parts = nn.Module | Sequence[nn.Module]
# A user's parts, or a function that builds them from the config and the size of an action.
OwnModel = Parts | Callable[..., Parts]


def _role(part: Any) -> str:
    if hasattr(part, "batch_loss"):
        return "method"
    return "head" if hasattr(part, "loss") and hasattr(part, "act") else "backbone"


def own_parts(own: OwnModel | None, config: Config, actions: int, features: int) -> dict[str, nn.Module]:
    if own is None:
        return {}
    built: Any
    if callable(own) and not isinstance(own, nn.Module):
        sizes = {"features": features} if "features" in inspect.signature(own).parameters else {}
        built = own(config, actions, **sizes)
    else:
        built = copy.deepcopy(own)
    modules: list[Any] = list(built) if isinstance(built, Sequence) else [built]
    parts = {_role(part): part for part in modules}
    if len(parts) != len(modules) or not all(isinstance(part, nn.Module) for part in modules):
        raise DtkitError(
            "model= takes a backbone, a head (a module with `loss` and `act`), a method (one with `batch_loss`), "
            "or one of each."
        )
    return parts
