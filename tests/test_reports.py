import json
import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pytest
import reach
from bs4 import BeautifulSoup
from helpers import chase, small, snapshot, write_notebook
from nbformat.v4 import new_code_cell, new_markdown_cell

import dtkit as dt
from dtkit import show
from dtkit.show import page
from dtkit.show.cli import main
from dtkit.show.palette import colours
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
    assert (
        "The policy is in the folder" in html
        and "round 1" in html
        and html.count('alt="agentview_image') == 10
        and html.count('class="headline"') == 2
    )


def headlines(path):
    return [each.get_text(" ") for each in BeautifulSoup(path.read_text(), "html.parser").select(".headline")]


def test_a_study_heads_its_report_and_each_task_has_its_own_headline(folder):
    study = SHIPPED.parent / "reports" / "square"
    assert main(["report", "05", "06", "-p", "budget", "tiny", "-p", "study", str(study)]) == 0
    first, second = headlines(folder / "reports" / "report.html")
    assert "The study “square”" in first and "Default 9" in first and "hopper" not in first.lower()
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


def test_a_name_is_any_text_and_its_file_stays_in_the_folder(folder):
    names = ["lr 1e-3: fast", "lr 1e-3/ fast", "../up", "index"]
    (folder / "batch.yaml").write_text(json.dumps([{"name": name} for name in names]))
    assert main(["report", "mine.ipynb", "-f", "batch.yaml"]) == 0
    links = BeautifulSoup((folder / "reports" / "index.html").read_text(), "html.parser").select("th a")
    assert [link.text for link in links] == names and len(list((folder / "reports").glob("*.html"))) == 5
    assert all((folder / "reports" / unquote(link["href"])).exists() for link in links)


def test_an_index_puts_each_score_beside_its_own_subject():
    heads = [
        {"subject": name, "scores": {"Mean return": score}, "findings": [], "sweep": None, "log": None}
        for name, score in (("Lift", 470), ("Hopper", 3200))
    ]
    index = BeautifulSoup(page.render_index([page.Entry("one", "one", {}, heads, True, "")]), "html.parser")
    assert [row.get_text(" ").split() for row in index.select("tr")[1:]] == [
        ["one", "Lift", "470"],
        ["one", "Hopper", "3200"],
    ]


def test_a_runs_folder_alone_opens_its_slider(folder, empty_cache):
    policy = dt.train(dt.collect("pusht", chase, 3, horizon=5), small(), "elsewhere")
    shutil.copytree(policy.run, "theirs")
    assert main(["report", "04", "-p", "run", "theirs", "-p", "budget", "tiny"]) == 0
    shown = BeautifulSoup((folder / "reports" / "report.html").read_text(), "html.parser")
    assert shown.h1.text == "Pusht, from the run theirs" and shown.select(".headline .dt-static")
    assert not (empty_cache / "generated").exists()
    with pytest.raises(dt.DtkitError, match="Set `dataset`"):
        assert show.Experiment.of({"run": "theirs"}, follow=True).data


@pytest.mark.slow
@pytest.mark.parametrize("keys", [["top", "hand"], ["hand", "goal"]])
def test_the_camera_notebook_reports_only_the_comparison_that_it_made(folder, keys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    dt.collect(reach.make_seen, reach.operator, 6).save("seen.hdf5")
    given = {"dataset": "seen.hdf5", "task": "reach:make_seen", "keys": keys, "budget": "tiny"}
    (folder / "given.yaml").write_text(json.dumps(given))
    assert main(["report", "08", "-f", "given.yaml"]) == 0
    found = (
        BeautifulSoup((folder / "reports" / "report.html").read_text(), "html.parser").select_one(".dt-findings").text
    )
    assert (
        ("With no camera, from goal, hand," in found) == ("top" in keys) == ("None of these is a camera" not in found)
    )


def test_a_reward_of_ones_own_reaches_the_findings(folder, lift):
    (folder / "mine.py").write_text("def lazy(dense, success, step, observation, action):\n    return 1.0")
    assert main(["report", "02", "-p", "budget", "tiny", "-p", "reward", "mine:lazy", "-p", "bonus", "700"]) == 0
    text = (folder / "reports" / "report.html").read_text()
    assert "The reward lazy puts" in text and "with a bonus of 700 ranks" in text


def test_a_study_keeps_its_colours_and_says_what_it_cost_and_how_it_was_made():
    shown = show.study(SHIPPED.parent / "reports" / "practice-square")
    assert any("Practised had more than the recordings" in sentence for sentence in shown.findings)
    assert shown.record["Study's command"].startswith("dtkit study") and "cores" in shown.record["Study's hardware"]
    assert colours(["Practised", "Offline"]) == colours(["Offline", "Practised"])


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
