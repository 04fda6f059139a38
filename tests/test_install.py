import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import python

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def test_a_wheel_takes_ones_own_environment_through_the_manuals_page_outside_the_checkout(tmp_path):
    (work := tmp_path / "my project").mkdir()
    built = python("-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", ROOT)
    assert built.returncode == 0, built.stderr
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert str(tmp_path) in python("-c", "import dtkit; print(dtkit.__file__)", cwd=work, env=environment).stdout
    assert (tmp_path / "site" / "dtkit" / "study" / "builtin" / "paper.yaml").exists()

    page = (ROOT / "docs" / "environments.md").read_text()
    for name, text in re.findall(r"^```\w+\n# (\w+\.\w+)\n(.*?)^```", page, re.M | re.S):
        (work / name).write_text(text)
    (commands,) = re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S)
    environment["PATH"] = os.pathsep.join([str(tmp_path / "site" / "bin"), os.path.dirname(sys.executable), os.defpath])
    done = subprocess.run(["sh", "-ec", commands], cwd=work, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    assert int(re.search(r"success (\d+)%", done.stdout)[1]) > 80
    results = pd.read_csv(work / "runs" / "ideas" / "results.csv")
    assert (
        results.groupby("method").seed.count().to_dict() == {"Default": 3, "Reinformer": 3}
        and results.success.min() > 0.5
    )
    assert (work / "reports" / "report.html").read_text().count('"video": "AAAA') > 9
