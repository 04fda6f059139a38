import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import python

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def test_a_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    (work := tmp_path / "my project").mkdir()
    built = python("-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", ROOT)
    assert built.returncode == 0, built.stderr
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert str(tmp_path) in python("-c", "import dtkit; print(dtkit.__file__)", cwd=work, env=environment).stdout
    command = [sys.executable, tmp_path / "site" / "bin" / "dtkit", "report", "04", "06", "-p", "budget", "tiny"]
    subprocess.run(command, cwd=work, env=environment, check=True)
    assert "data:video/mp4" in (work / "reports" / "report.html").read_text()
    assert (tmp_path / "site" / "dtkit" / "study" / "builtin" / "paper.yaml").exists()
