"""Named tensors: their hash, and their files, which hold no code."""

import hashlib
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dtkit.support.errors import DtkitError
from dtkit.support.files import atomic

Weights = dict[str, Tensor]


def weights_hash(weights: Weights) -> str:
    content = hashlib.sha256()
    for name in sorted(weights):
        content.update(weights[name].double().cpu().numpy().tobytes())
    return content.hexdigest()[:16]


def under(prefix: str, weights: Weights) -> Weights:
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}


def write_tensors(path: Path, tensors: Weights, about: dict[str, str] | None = None) -> None:
    # Copies, since a user's weights may be tied.
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with atomic(path) as draft:
        draft.write_bytes(save(copies, about))


def read_tensors(path: Path, *, header_only: bool = False) -> tuple[Weights, dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            names = [] if header_only else file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata()
    except (OSError, SafetensorError) as error:
        raise DtkitError(f"{path.parent} has no readable checkpoint {path.name}: {error}. Restore it.") from error
