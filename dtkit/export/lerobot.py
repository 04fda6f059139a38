"""A folder that `lerobot-rollout` drives a robot with: the run, and a plugin that pip installs beside LeRobot.

LeRobot needs numpy 2 and robosuite needs numpy 1. So the plugin carries a copy of dtkit's code, without its simulators.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import dtkit
from dtkit.policy import Policy
from dtkit.records.columns import ACTION
from dtkit.records.rewards import describe_rule
from dtkit.run import folder
from dtkit.support.errors import DtkitError
from dtkit.support.files import write_text
from dtkit.tasks.readings import CAMERA_PREFIX, joints
from dtkit.tasks.task import Recorded

PLUGIN = "lerobot_policy_dtkit"  # LeRobot imports each distribution whose name begins like this
STATE = "observation.state"
NEEDS = ["cloudpickle", "jaxtyping", "lazy-loader", "lerobot>=0.7.1", "loky", "platformdirs", "pydantic>=2.10"]
PROJECT = """\
[build-system]
requires = ["setuptools>=69"]
build-backend = "setuptools.build_meta"

[project]
name = "{name}"
version = "{version}"
dependencies = {needs}

[tool.setuptools.packages.find]
include = ["dtkit*", "{name}"]
"""
README = """\
# A dtkit policy for LeRobot

In LeRobot's environment, and in this folder:

    pip install .
    lerobot-rollout --robot.type=... --policy.path=. --fps={rate:g} --policy.target={target:.6g}

Targets reach from {low:.6g} to {high:.6g}. The robot must give these readings, in the units of the recordings:

    {readings}
"""


def _check(policy: Policy, path: Path) -> None:
    if policy.own or describe_rule(policy.rule)["kind"] == "function":
        raise DtkitError("An export holds none of your own code. Train with dtkit's model and rewards, or use act().")
    if policy.model.problem.discrete:
        raise DtkitError("LeRobot's robots take amounts, and this policy's actions are choices. Export it as ONNX.")
    if path.exists() and not (path / PLUGIN).is_dir() and (path.is_file() or any(path.iterdir())):
        raise DtkitError(f"{path} holds files that are not an export. Choose a new or empty folder.")


def _config(policy: Policy) -> dict[str, Any]:
    """Keys that did not come from LeRobot lie side by side in its state."""
    spec, problem = policy.spec, policy.model.problem
    cameras = [each if each.startswith("observation.") else CAMERA_PREFIX + each for each in spec.cameras]
    is_lerobots = spec.layout and all(key.startswith("observation.") for key in spec.slices)
    sizes = dict(spec.layout) if is_lerobots else {STATE: problem.observations}
    inputs = {camera: {"type": "VISUAL", "shape": [3, *problem.picture]} for camera in cameras}
    inputs |= {key: {"type": "STATE", "shape": [size]} for key, size in sizes.items() if size}
    return {
        "type": "dtkit",
        "device": "cpu",
        "push_to_hub": False,
        "input_features": inputs,
        "output_features": {"action": {"type": "ACTION", "shape": [problem.actions]}},
        "action_feature_names": joints(spec, ACTION) or None,
        "target": policy.default_target,
    }


def _write_code(path: Path, needs: list[str]) -> None:
    package = Path(dtkit.__file__).parent
    for source, name in ((package, "dtkit"), (package / "export" / PLUGIN, PLUGIN)):
        for file in [*source.rglob("*.py"), *source.glob("*.pyi")]:
            write_text(path / name / file.relative_to(source), file.read_text(encoding="utf-8"))
    write_text(path / "pyproject.toml", PROJECT.format(name=PLUGIN, version=dtkit.__version__, needs=json.dumps(needs)))


def _write_run(policy: Policy, run: Path) -> None:
    """As a run with no simulator, so that nothing asks for one."""
    spec = policy.spec
    task = Recorded(spec.task.name, named=spec.task.columns.layout)
    folder.write_record(run, policy.record | {"task": replace(spec, task=task, declared=spec.columns).describe()})
    folder.save_weights(replace(policy, run=run), {}, folder.CHECKPOINT)


def export(policy: Policy, path: Path) -> Path:
    _check(policy, path)
    (path / "config.json").unlink(missing_ok=True)  # LeRobot must not open an export that is half replaced
    _write_code(path, NEEDS + ["timm"] * (policy.config.encoder != "small"))
    _write_run(policy, path / "run")
    low, high = policy.target_range
    readings = json.dumps([*policy.spec.cameras, *policy.spec.names(policy.model.problem.observations)])
    numbers = {
        "rate": 1 / policy.spec.task.video.step_seconds,
        "target": policy.default_target,
        "low": low,
        "high": high,
    }
    write_text(path / "README.md", README.format(readings=readings, **numbers))
    write_text(path / "config.json", json.dumps(_config(policy), indent=1))
    return path
