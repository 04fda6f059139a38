"""The learners' checkpoints that ship with the package. scripts/train_sac.py and train_ppo.py write them."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

FOLDER = Path(__file__).with_name("behaviour")

Weights = dict[str, np.ndarray]


def read_checkpoints(task: str) -> dict[str, Weights]:
    """By name. A tensor's key is its checkpoint's name, a dot, and its own."""
    checkpoints: dict[str, Weights] = {}
    for key, tensor in sorted(load_file(FOLDER / f"{task}.safetensors").items()):
        name, _, part = key.partition(".")
        checkpoints.setdefault(name, {})[part] = tensor
    return checkpoints
