"""The shape of the library, and what it does on a full disk."""

import ast
import graphlib
import re
from pathlib import Path

import pytest
from helpers import python

import dtkit as dt

PACKAGE = Path(dt.__file__).parent
# The method comes before the simulator, so that it can know neither tasks nor formats.
LAYERS = ["support", "records", "method", "sim", "tasks", "data", "demos", "formats", "loading", "policy", "practice"]
LAYERS += ["run", "export", "evaluation", "offline", "reviewing", "training", "improving", "study", "show"]


def test_importing_is_silent_and_loads_nothing_heavy():
    done = python("-c", "import sys, dtkit; assert not {'torch', 'numpy', 'mujoco'} & set(sys.modules)")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_lower_layers_are_silent_and_need_no_notebook_tools():
    blocked = "import sys; sys.modules.update(plotly=None, anywidget=None, papermill=None)"
    done = python("-c", f"{blocked}; import dtkit as dt; dt.train, dt.evaluate, dt.load; dt.make_env('lift').reset()")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_imports_point_down():
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*")):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        imported = re.findall(r"from dtkit(?:\.| import )(\w+)", path.read_text())
        assert set(imported) <= set(LAYERS[: LAYERS.index(layer) + 1]), path


def test_no_file_imports_itself_by_any_route():
    files = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    graph = {}
    for module, path in files.items():
        imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        named = {
            name for node in imports for each in node.names for name in (node.module, f"{node.module}.{each.name}")
        }
        graph[module.removesuffix(".__init__")] = named & files.keys()
    assert graph["dtkit.training"] and len(list(graphlib.TopologicalSorter(graph).static_order())) == len(files)


@pytest.mark.parametrize("name", dt.__all__)
def test_every_public_name_is_in_the_manual(name):
    assert getattr(dt, name).__name__ == name
    assert f"`{name}" in (PACKAGE.parent / "docs" / "api.md").read_text()


def test_a_full_disk_leaves_nothing_half_written(toy, tmp_path, empty_cache):
    script = """
import resource, signal, sys, pytest, dtkit as dt
from pathlib import Path
from dtkit.support.files import write_text
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
data = dt.load("toy.hdf5")  # its cache entry does not fit, which costs only time
for write in (
    lambda: data.save("copy.hdf5"),
    lambda: dt.load("hopper-mixed", scale=0.001),
    lambda: dt.train(data, dt.Config(steps=2), "run"),
    lambda: write_text("report.html", "new" * 9000),
):
    with pytest.raises(dt.DtkitError, match="free space"):
        write()
"""
    toy.save(tmp_path / "toy.hdf5")
    (tmp_path / "report.html").write_text("old")
    done = python("-B", "-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    left = {path.name for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size}
    assert (
        left == {"toy.hdf5", "report.html", "run.json", "metrics.csv"}
        and (tmp_path / "report.html").read_text() == "old"
    )
    assert dt.train(toy, dt.Config(steps=2), tmp_path / "run").step == 2
