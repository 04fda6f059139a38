"""What a result was measured on."""

import platform
from importlib.metadata import version

import loky

import dtkit
from dtkit.support.devices import choose_device, device_name


def versions() -> dict[str, str]:
    packages = ("torch", "numpy", "mujoco", "robosuite", "gymnasium")
    installed = {name: version(name) for name in packages}
    return {"python": platform.python_version(), "dtkit": dtkit.__version__} | installed


def describe_machine(device: str | None = None) -> str:
    chosen = choose_device(device)
    gpu = "no GPU" if chosen.type == "cpu" else device_name(chosen)
    return f"{loky.cpu_count()} {platform.machine()} cores, {gpu}"
