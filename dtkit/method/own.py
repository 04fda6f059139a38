"""A user's own backbone, head or method, and what tells it from an edited one of the same name."""

import copy
import hashlib
import inspect
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import partial
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dtkit.devices import seeded
from dtkit.errors import DtkitError
from dtkit.method.config import Config
from dtkit.method.windows import Batch, Steps

Parts = nn.Module | Sequence[nn.Module]
# A user's parts, or a function that builds them from the config and the size of an action.
OwnModel = Parts | Callable[..., Parts]

LIBRARIES = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))
MODULE_INTERNALS = set(vars(nn.Module())) - {"_parameters", "_buffers", "_modules"}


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


def _is_users(function: Any) -> bool:
    return not (function.__code__.co_filename.startswith(LIBRARIES) or str(function.__module__).startswith("dtkit."))


def _names(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each)]
    return [*code.co_names, *inner]


def _members(thing: Any) -> list[Any]:
    """What `thing` is made of: its code, and the values that the code reads."""
    if isinstance(thing, Mapping):
        return [*thing.keys(), *thing.values()]
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, set | frozenset):
        return sorted(map(repr, thing))
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names]
    if isinstance(thing, staticmethod | classmethod) or inspect.ismethod(thing):
        return [thing.__func__]
    if isinstance(thing, property):
        return [thing.fget]
    if inspect.isfunction(thing) and _is_users(thing):
        names = _names(thing.__code__)
        used = [thing.__globals__[name] for name in names if name in thing.__globals__]
        reached = [vars(each).get(name) for each in used if inspect.ismodule(each) for name in names]
        enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, used, reached, enclosed]
    if inspect.isclass(thing):
        written = [
            kind for kind in thing.__mro__ if any(map(_is_users, filter(inspect.isfunction, vars(kind).values())))
        ]
        return [value for kind in written for name, value in vars(kind).items() if name != "__slotnames__"]
    if isinstance(thing, nn.Module):
        return [type(thing), {name: value for name, value in vars(thing).items() if name not in MODULE_INTERNALS}]
    if is_dataclass(thing) or type(thing).__name__.endswith("Namespace") or _members(type(thing)):
        return [type(thing), getattr(thing, "__dict__", {})]
    return []


def _contents(thing: Any, seen: dict[int, Any]) -> Iterator[bytes]:
    if isinstance(thing, Tensor):
        yield repr((thing.shape, thing.requires_grad)).encode()
        yield thing.detach().cpu().double().numpy().tobytes()
    elif isinstance(thing, np.ndarray | np.generic):
        yield thing.tobytes()
    elif thing is None or isinstance(thing, str | bytes | int | float | complex):
        yield repr(thing).encode()
    elif id(thing) not in seen:
        seen[id(thing)] = thing  # kept, so that its id is not used again
        is_named = inspect.isclass(thing) or inspect.isroutine(thing)
        yield (thing.__name__ if is_named and hasattr(thing, "__name__") else type(thing).__name__).encode()
        for member in _members(thing):
            yield from _contents(member, seen)


def fingerprint(parts: Sequence[Any]) -> str:
    """A hash of an untrained model's layers, first weights and code, with the values that its code reads."""
    content = hashlib.sha256()
    for piece in _contents(list(parts), {}):
        content.update(piece)
    return content.hexdigest()[:16]


@torch.no_grad()
def outputs(model: Any) -> list[float]:
    """A trained model's answer to a fixed input. Unlike a hash of its code, it outlives a new Python or a tidy-up."""
    model = copy.deepcopy(model).cpu().eval()
    config, shape = model.config, model.shape
    size = (2, config.context)
    ramp = torch.linspace(
        -1, 1, 2 * config.context * (shape.observations + (model.encoder.size if model.encoder else 0))
    ).reshape(*size, -1)
    window = Steps(ramp, torch.zeros(*size, shape.actions), torch.ones(size), torch.arange(size[1]).expand(size))
    chunks = torch.full((*size, config.chunk, shape.actions), 0.5)
    mask = torch.ones(*size, config.chunk, dtype=torch.bool)
    with seeded(torch.device("cpu"), 0):
        hidden = model.read(window)
        loss = model.head.loss(hidden, chunks, mask).mean()
        answers = [hidden[:, -1], model.head.act(hidden[:, -1]), loss]
        if model.method is not None:
            batch = Batch(window, chunks, mask, torch.ones(2, 1), window.time)
            answers += [model.objective(batch)[1], model.act(window)]
        return torch.cat([each.flatten() for each in answers]).tolist()
