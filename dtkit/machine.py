"""What a result was measured on."""

import platform
from importlib.metadata import version

import loky


def versions() -> dict[str, str]:
    packages = ("dtkit", "torch", "numpy", "mujoco", "robosuite", "gymnasium")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def describe_machine() -> str:
    import torch

    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{loky.cpu_count()} {platform.machine()} cores, {gpu}"
