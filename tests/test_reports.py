import re
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from helpers import snapshot, write_notebook
from nbformat.v4 import new_code_cell, new_markdown_cell

import dtkit as dt
from dtkit.show.cli import main
from dtkit.show.report import SHIPPED, declared, read_parameters

NOTEBOOKS = sorted(SHIPPED.glob("*.ipynb"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With a small notebook of a user's own."""
    monkeypatch.chdir(tmp_path)
    write_notebook(
        tmp_path / "mine.ipynb",
        new_markdown_cell("# Mine"),
        new_code_cell('label = "plain"\ndivisor = 1', metadata={"tags": ["parameters"]}),
        "import os\nprint(repr(label), 6 // divisor, os.getcwd())",
    )
    return tmp_path


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_keep_their_form(path):
    cells = nbformat.read(path, 4).cells
    assert cells[0].source.partition("\n")[0].endswith("?")
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in cells) == 1
    assert "findings(" in cells[-1].source
    assert not any(cell.get("outputs") or re.search(r"^class ", cell.source, re.M) for cell in cells)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_use_documented_names_only(path):
    manual = "".join(page.read_text() for page in (SHIPPED.parent / "docs").glob("*.md"))
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    assert set(re.findall(r"^.*import.*dtkit.*|^from dtkit.*", code, re.M)) <= {
        "import dtkit as dt",
        "from dtkit import show",
    }
    used = re.findall(r"\b(?:dt|show|experiment|policy|data|result|before|after|shown)\.(\w+)", code)
    assert set(used) <= documented


def test_the_first_five_notebooks_run_into_one_quiet_private_file(folder, lift, capfd):
    (folder / "given.yaml").write_text("budget: tiny\nconfig: {seed: 1}")
    assert main(["report", "-f", "given.yaml"]) == 0
    assert all(line.startswith("Running 0") for line in capfd.readouterr().err.splitlines())
    html = (folder / "reports" / "report.html").read_text()
    body = html.partition("<body>")[2]
    assert body.index("smoke run") < body.index("dt-static") < body.index("Contents") < body.index("dt-findings")
    assert '"video": "AAAA' in body and "mujoco" in body and '"seed": 1' in body
    assert dt.relabel(lift, dt.SuccessBonus()).fingerprint in body
    assert not re.search(r'(src|href)="(?!data:|#)', body)
    assert not re.search("run the cell|Edit it|Release between|Your own reward", body)
    assert str(folder) not in html and f"{Path.home()}/" not in body and len(html) < 10_000_000
    executed = [nbformat.read(path, 4) for path in (folder / "reports" / "report").iterdir()]
    outputs = [output for notebook in executed for cell in notebook.cells for output in cell.get("outputs", ())]
    assert len(executed) == 5 and [output for output in outputs if output.get("name") == "stderr"] == []


@pytest.mark.slow
def test_the_practice_and_camera_notebooks_run(folder, lift):
    assert main(["report", "07", "08", "-p", "budget", "tiny", "-p", "rounds", "1"]) == 0
    html = (folder / "reports" / "report.html").read_text()
    assert "round 1" in html and html.count('alt="agentview_image') == 10 and html.count('class="headline"') == 2


def headlines(path):
    return [each.get_text(" ") for each in BeautifulSoup(path.read_text(), "html.parser").select(".headline")]


def test_a_study_heads_its_report_and_each_task_has_its_own_headline(folder):
    study = SHIPPED.parent / "reports" / "square"
    assert main(["report", "05", "06", "-p", "budget", "tiny", "-p", "study", str(study)]) == 0
    first, second = headlines(folder / "reports" / "report.html")
    assert "The study “square”" in first and "Default 89" in first and "hopper" not in first.lower()
    assert "hopper-mixed" in second and "square" not in second
    assert "Three methods, one budget" not in (folder / "reports" / "report.html").read_text()


def test_a_notebook_runs_in_its_own_folder_and_paths_hold_from_the_shells(folder):
    parameters = new_code_cell("dataset = None", metadata={"tags": ["parameters"]})
    write_notebook(folder / "thesis" / "mine.ipynb", parameters, "print(open('beside').read() + open(dataset).read())")
    (folder / "thesis" / "beside").write_text("one ")
    (folder / "typed").write_text("two")
    assert main(["report", "thesis/mine.ipynb", "-p", "dataset", "typed", "--name", "रिपोर्ट cafe\u0301"]) == 0
    assert "one two" in (folder / "reports" / "रिपोर्ट cafe\u0301.html").read_text()


def test_errors_leave_the_previous_report(folder, capsys):
    assert main(["report", "mine.ipynb", "-p", "label", "007"]) == 0
    assert "'007' 6 ." in (folder / "reports" / "report.html").read_text()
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


def test_a_batch_goes_on_past_a_failure_and_its_index_marks_it(folder, capsys):
    sets = ["{name: half, divisor: 2}", "{name: broken, divisor: 0}", "{name: third, divisor: 3, label: <i>\"'</i>}"]
    (folder / "batch.yaml").write_text("\n".join(f"- {each}" for each in sets))
    assert main(["report", "mine.ipynb", "-f", "batch.yaml"]) == 1
    assert "1 of 3 reports failed: broken" in capsys.readouterr().err
    pages = {path.stem: path.read_text().partition("<body>")[2] for path in (folder / "reports").glob("*.html")}
    assert " 3 ." in pages["half"] and " 2 ." in pages["third"] and "broken" not in pages
    assert 'href="half.html"' in pages["index"] and "&lt;i&gt;" in pages["index"] and "<i>" not in pages["third"]
    assert (
        "(failed)" in pages["index"] and "ZeroDivisionError" in pages["index"] and "broken.html" not in pages["index"]
    )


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
        trains = bool(re.search(r"dt\.train\(|experiment\.policy", path.read_text()))
        assert set(declared(path)) >= (steering if trains else {"dataset", "task", "budget", "scale"}), path.name


def test_text_in_a_parameter_file_stays_as_typed(folder):
    (folder / "batch.yaml").write_text("- {name: no, label: 1.10, divisor: 1e1}")
    (given,) = read_parameters(folder / "batch.yaml", [folder / "mine.ipynb"])
    assert given == {"name": "no", "label": "1.10", "divisor": 10}
