"""From a LeRobot recording to a policy on a LeRobot robot. dtkit never sees the simulator behind that robot."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import dtkit as dt

PYTHON = Path(__file__).parents[1] / ".venv-lerobot" / "bin" / "python"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PYTHON.exists(), reason="`make test-lerobot` installs LeRobot")]


def test_recordings_become_a_steered_policy_in_stock_lerobot(reference, tmp_path):
    settings = {"PYTHONPATH": str(reference / "so100"), "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "home")}

    def in_lerobot(*words):
        environment = os.environ | settings | {"PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run([PYTHON, *map(str, words)], capture_output=True, text=True, env=environment, cwd=tmp_path)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    side = Path(__file__).with_name("lerobot_side.py")
    in_lerobot(side, "record", tmp_path / "recordings")
    rows = [
        f"{episode.name},success,{len(episode) - 11}," if place < 80 else f"{episode.name},failure,,"
        for place, episode in enumerate(dt.load(tmp_path / "recordings"))
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["episode,label,start,stop", *rows]))
    data = dt.relabel(dt.load(tmp_path / "recordings", labels=tmp_path / "labels.csv"), dt.SuccessBonus(900))
    policy = dt.train(data)
    export = policy.export(tmp_path / "for_the_robot", format="lerobot")
    in_lerobot("-m", "pip", "install", "--quiet", export)
    in_lerobot("-c", "import importlib.util; assert not importlib.util.find_spec('robosuite')")

    steps = []
    for target in (np.median(data.filter(success=True).returns), policy.default_target):
        outcomes = json.loads(in_lerobot(side, "drive", export, target).splitlines()[-1])
        successes = sum(each["success"] for each in outcomes)
        steps.append(np.median([each["steps"] for each in outcomes]))
        print(f"At a target of {target:.0f}, {successes} of {len(outcomes)} succeed, in a median of {steps[-1]} steps.")
        assert len(outcomes) == 20 and successes >= 18
    assert steps[0] >= 1.5 * steps[1]
