"""A user's own backbone or head."""

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress

from torch import nn

from dtkit.errors import DtkitError
from dtkit.learn.config import Config

Parts = nn.Module | Sequence[nn.Module]
# A user's backbone, head or both, or a function that builds them from the config and the size of an action.
OwnModel = Parts | Callable[[Config, int], Parts]


def own_parts(own: OwnModel | None, config: Config, actions: int) -> dict[str, nn.Module]:
    if own is None:
        return {}
    built = own(config, actions) if callable(own) and not isinstance(own, nn.Module) else copy.deepcopy(own)
    modules = list(built) if isinstance(built, Sequence) else [built]
    parts = {"head" if hasattr(part, "loss") and hasattr(part, "act") else "backbone": part for part in modules}
    if len(parts) != len(modules) or not all(isinstance(part, nn.Module) for part in modules):
        raise DtkitError("model= takes a backbone, a head (a module with `loss` and `act`), or one of each.")
    return parts


def describe_parts(own: OwnModel | None, parts: dict[str, nn.Module]) -> str:
    """What tells a user's model from an edited one of the same name: its layers, and its code where that is known."""
    modules = [module for part in parts.values() for module in part.modules()]
    theirs = [type(each) for each in modules if not type(each).__module__.startswith(("torch.", "dtkit."))]
    text = repr(parts) if parts else ""
    for function in filter(inspect.isfunction, [own, *(member for kind in theirs for member in vars(kind).values())]):
        with suppress(OSError):
            text += inspect.getsource(function)
    return text
