import re
from pathlib import Path

import nbformat
import pytest
from helpers import python, snapshot
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from dtkit.show.cli import main
from dtkit.show.report import SHIPPED, declared, read_parameters

NOTEBOOKS = sorted(SHIPPED.glob("*.ipynb"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With a small notebook of a user's own."""
    monkeypatch.chdir(tmp_path)
    cells = [
        new_markdown_cell("# Mine"),
        new_code_cell('label = "plain"\ndivisor = 1', metadata={"tags": ["parameters"]}),
        new_code_cell("import os\nprint(repr(label), 6 // divisor, os.getcwd())"),
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), "mine.ipynb")
    return tmp_path


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_keep_their_form(path):
    cells = nbformat.read(path, 4).cells
    assert cells[0].source.partition("\n")[0].endswith("?")
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in cells) == 1
    assert "findings(" in cells[-1].source
    assert not any(cell.get("outputs") or re.search(r"^class ", cell.source, re.M) for cell in cells)


@pytest.mark.parametrize("names", [[], ["06"]], ids=["01 to 05", "06"])
def test_every_notebook_runs_into_one_quiet_private_file(names, folder, lift):
    assert main(["report", *names, "-p", "budget", "tiny"]) == 0
    html = (folder / "reports" / "report.html").read_text()
    body = html.partition("<body>")[2]
    assert body.index('id="findings"') < body.index('type="range"') < body.index("Contents")
    assert "data:video/mp4" in body and "mujoco" in body and (names or lift.fingerprint in body)
    assert not re.search(r'(src|href)="(?!data:|#)', body)
    assert str(folder) not in html and f"{Path.home()}/" not in body
    executed = [nbformat.read(path, 4) for path in (folder / "reports" / "report").iterdir()]
    assert len(executed) == (len(names) or 5)
    outputs = [output for notebook in executed for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.get("name") == "stderr"] == []


def test_plain_papermill_works(folder):
    done = python(
        "-m", "papermill", SHIPPED / "03_train.ipynb", "out.ipynb", "-p", "budget", "tiny", "-p", "run", "run"
    )
    assert done.returncode == 0, done.stderr
    assert (folder / "run" / "checkpoint.safetensors").exists()


def test_errors_leave_the_previous_report(folder, capsys):
    assert main(["report", "mine.ipynb", "-p", "label", "007"]) == 0
    assert "&#39;007&#39; 6 ." in (folder / "reports" / "report.html").read_text()
    before = snapshot(folder)
    for words, cause in [
        (["mine.ipynb", "-p", "divisor", "0"], "ZeroDivisionError"),
        (["mine.ipynb", "-p", "divisr", "2"], "Choose from: divisor, label"),
        (["05", "-p", "official", "no"], "like False"),
        (["09"], "01_inspect_data.ipynb"),
        (["mine.ipynb", "--name", "../up"], "name"),
    ]:
        assert main(["report", *words]) == 1
        assert cause in capsys.readouterr().err
    assert snapshot(folder) == before


def test_a_batch_writes_a_report_each_and_an_index(folder):
    (folder / "batch.yaml").write_text("- {name: half, divisor: 2}\n- {name: third, divisor: 3, label: <i>\"'</i>}\n")
    assert main(["report", "mine.ipynb", "-f", "batch.yaml"]) == 0
    pages = {path.stem: path.read_text().partition("<body>")[2] for path in (folder / "reports").glob("*.html")}
    assert " 3 ." in pages["half"] and " 2 ." in pages["third"]
    assert 'href="half.html"' in pages["index"] and "&lt;i&gt;" in pages["index"] and "<i>" not in pages["third"]


def test_lab_copies_the_notebooks_and_keeps_edits_and_jupyters_defaults(folder, monkeypatch):
    started = []
    monkeypatch.setattr("os.execve", lambda program, words, environment: started.extend(words))
    (folder / "notebooks").mkdir()
    (edited := folder / "notebooks" / NOTEBOOKS[0].name).write_text("edited")
    assert main(["lab", "--no-browser"]) == 0
    assert edited.read_text() == "edited" and len(list(edited.parent.iterdir())) == len(NOTEBOOKS)
    assert "--no-browser" in started and not re.search("token|ip=|allow", " ".join(started[1:]))


def test_a_parameter_reaches_every_notebook_that_it_concerns(folder, capsys):
    assert main(["report", "04", "mine.ipynb", "-p", "steps", "5"]) == 1
    assert "mine.ipynb has no parameter steps" in capsys.readouterr().err
    steering = set(declared(SHIPPED / "04_steer_rollouts.ipynb"))
    for path in NOTEBOOKS:
        trains = "dt.train(" in path.read_text()
        assert set(declared(path)) >= (steering if trains else {"dataset", "task", "budget", "scale"}), path.name


def test_text_in_a_parameter_file_stays_as_typed(folder):
    (folder / "batch.yaml").write_text("- {name: no, label: 1.10, divisor: 1e1}")
    (given,) = read_parameters(folder / "batch.yaml", [folder / "mine.ipynb"])
    assert given == {"name": "no", "label": "1.10", "divisor": 10}
