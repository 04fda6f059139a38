import subprocess
import sys

import pandas as pd
import psutil
import pytest
from helpers import snapshot, wait_for

import dtkit as dt
from dtkit.show import study_views
from dtkit.show.cli import main
from dtkit.study.cells import cell_data
from dtkit.study.plans import read_study
from dtkit.study.tables import read_tables

STUDY = """\
datasets: [lift-mixed]
scale: 0.006
seeds: [0, 1]
episodes: 2
horizon: 4
config: {steps: 4, width: 16, layers: 1, batch: 8, learning_rate: 1e-3}
methods:
  "=<b>DT</b>": {sweep: true, evaluations: 2}
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mine.yaml"


def test_a_study_survives_a_failure_skips_what_is_done_and_draws(path, tmp_path, capsys, monkeypatch):
    views = "".join(
        f"  {kind}: {{kind: {kind}, dataset: lift-mixed, methods: {{'=<b>DT</b>': [94, 421]}}}}\n"
        for kind in ("table", "paired", "training", "loss", "sweep")
    )
    path.write_text(STUDY + "  Broken: {learning_rate: 1e15}\nviews:\n" + views)
    command = ["study", str(path), "--out", str(folder := tmp_path / "out")]
    assert main(command) == 1
    assert "2 of 4 cells failed" in capsys.readouterr().err
    first = read_tables(folder)[1]
    assert first["results"].error.isna().tolist() == [True, True, False, False]
    assert first["results"].method[0] == "=<b>DT</b>" and ",=<b>" not in (folder / "results.csv").read_text()

    shown = []
    monkeypatch.setattr(study_views, "display", lambda *things: shown.extend(things))
    study_views.study(folder)
    html = "".join(thing.data for thing in shown if isinstance(thing.data, str))
    assert "94%, 421" in html and "generated, 13 mixed episodes" in html and "<b>" not in html
    assert sum(not isinstance(thing.data, str) for thing in shown) == 4

    stamps = {each: each.stat().st_mtime_ns for each in folder.glob("*/[!.]*")}
    path.write_text(STUDY)
    assert main(command) == 0
    assert {each: each.stat().st_mtime_ns for each in stamps} == stamps
    pd.testing.assert_frame_equal(read_tables(folder)[1]["episodes"], first["episodes"])

    before = snapshot(folder)
    path.write_text(STUDY.replace("steps: 4", "steps: 5"))
    assert main(command) == 1
    assert "steps was 4, now 5" in capsys.readouterr().err and snapshot(folder) == before
    for evaluations in (0, 3):
        path.write_text(STUDY.replace("evaluations: 2", f"evaluations: {evaluations}"))
        assert main(command) == 1
        assert "monitoring was" in capsys.readouterr().err


def test_a_saved_datasets_reward_is_kept_unless_another_is_named(lift, path):
    saved = dt.relabel(lift[:1], dt.Sparse()).save(path.with_suffix(".hdf5"))
    path.write_text(f"datasets: ['{saved}']\nrewards: [auto, dense]")
    assert [cell_data(cell).rule for cell in read_study(path).cells] == [dt.Sparse(), dt.Dense()]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("seeds:", "seed:", "Choose from: .*seeds"),
        ("[lift-mixed]", "[lift-mix]", "lift-mixed, can-mixed"),
        ("sweep: true", "preset: paper", "paper-small, paper-large"),
        ("sweep: true", "contxt: 3", "context"),
        ("sweep: true", "head: diffusion", "gmm.*gaussian.*mse"),
        ("sweep: true", "quality: expert", "machine, okay"),
        ("[0, 1]", "0, 1", "brackets"),
        ("[0, 1]", "[0, 0]", "different"),
        ("scale: 0.006", "scale: 0,006", "scale"),
        ("episodes: 2", "episodes: 2\nepisodes: 3", "appears twice"),
        ("episodes: 2", "episodes: !!python/name:os.getcwd", "cannot be read as YAML"),
        ("episodes: 2", "episodes: 2\n" + "#" * 2**20, "limit"),
    ],
    ids=range(12),
)
def test_mistakes_are_reported_before_anything_trains(path, old, new, cause, capsys):
    path.write_text(STUDY.replace(old, new))
    assert main(["study", str(path), "--out", str(path.parent / "out")]) == 1
    assert pd.Series(capsys.readouterr().err).str.contains(cause).item()
    assert list(snapshot(path.parent)) == [path]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(path, encoding):
    path.write_text(STUDY)
    clean = read_study(path)
    path.write_text(STUDY, encoding, newline="\r\n")
    assert read_study(path) == clean


def test_every_method_of_the_paper_study_is_drawn():
    study = read_study("paper")
    drawn = {(view["dataset"], method) for view in study.views.values() for method in view["methods"]}
    assert {(cell.dataset, cell.method) for cell in study.cells} == drawn


def test_the_paper_study_has_the_papers_budget_and_the_quick_one_its_claims():
    paper, quick = read_study("paper"), read_study("paper-quick")
    assert {(cell.config.steps, cell.horizon) for cell in paper.cells} == {(100_000, 500)}
    compared = {side for claim in quick.claims.values() for each in claim for side in (each.more, each.less)}
    seeds = [cell.seed for cell in quick.cells if cell.method in compared]
    assert len(quick.claims) == 7 and seeds == [10, 11, 12] * 10
    official = {cell.dataset for cell in read_study("paper", official=True).cells}
    assert official == {"robomimic/lift-all", "robomimic/can-all"}
    with pytest.raises(dt.DtkitError, match="paper-quick"):
        read_study("papers")


def test_gains_are_paired_by_seed_and_start():
    rows = [
        {"method": method, "seed": seed, "episode": start, "return": 100 * start + lead * (1 + seed)}
        for method, lead, starts in (("DT", 2, (0, 1, 2)), ("BC", 0, (2, 1, 0)))
        for seed in (0, 1)
        for start in starts
    ]
    assert study_views.paired(pd.DataFrame(rows)).values.tolist() == [
        ["cannot tell", "+3.0 (-9.7 to +15.7)", "training seeds", "+3.0", "100"]
    ]


def test_seeds_that_all_succeed_do_not_claim_certainty():
    rows = pd.DataFrame({"method": "DT", "success": [1.0] * 3, "return": [470.0, 471.0, 472.0], "episodes": 50})
    summary = study_views.across_seeds(rows, ["method"]).loc["DT"]
    assert (summary.success_low, summary.success_high) == pytest.approx((150 / (150 + 1.96**2), 1), abs=1e-4)


def test_a_method_may_keep_to_some_of_the_seeds(tmp_path):
    (path := tmp_path / "some.yaml").write_text("datasets: lift-mixed\nseeds: [0, 1]\nmethods: {A: , B: {seeds: 0}}")
    assert [(cell.method, cell.seed) for cell in read_study(path).cells] == [("A", 0), ("A", 1), ("B", 0)]
    path.write_text(path.read_text().replace("seeds: 0", "seeds: 2"))
    with pytest.raises(dt.DtkitError, match="0, 1"):
        read_study(path)


def test_names_stay_as_typed_and_numbers_may_have_exponents(path):
    names = ["no", "on", "1e-3", "010", "null", "2027-01-01"]
    methods = "".join(f"  {name}: {{learning_rate: 1e-3, sweep: no}}\n" for name in names)
    views = "views: {1.10: {dataset: lift-mixed, methods: [no, 1e-3, 010]}}"
    path.write_text(f"datasets: lift-mixed\nepisodes: 1e2\nconfig: {{steps: 1e4}}\nmethods:\n{methods}{views}")
    study = read_study(path)
    assert [cell.method for cell in study.cells] == names
    assert list(study.views["1.10"]["methods"]) == ["no", "1e-3", "010"]
    settings = {(cell.config.steps, cell.config.learning_rate, cell.episodes, cell.sweep) for cell in study.cells}
    assert settings == {(10_000, 0.001, 100, False)}


def test_a_study_keeps_what_the_one_that_it_extends_extends(path):
    path.write_text("extends: paper-quick\nepisodes: 7")
    mine, quick = read_study(path), read_study("paper-quick")
    assert [(cell.key, cell.config) for cell in mine.cells] == [(cell.key, cell.config) for cell in quick.cells]
    assert mine.claims == quick.claims != {} and (mine.cells[0].episodes, mine.cells[0].reward) == (7, "bonus")


def test_a_dataset_that_cannot_be_downloaded_fails_its_own_cells(path, empty_cache, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # first, since its import reads the variable
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    path.write_text(STUDY.replace("[lift-mixed]", "[robomimic/square-ph, lift-mixed]").replace("[0, 1]", "0"))
    assert main(["study", str(path), "--out", str(path.parent / "out"), "--device", "cpu", "--jobs", "1"]) == 1
    offline, generated = read_tables(path.parent / "out")[1]["results"].error
    assert "put that file at" in offline and pd.isna(generated)


def test_a_killed_study_leaves_no_workers_or_drafts(lift, path):
    path.write_text(STUDY.replace("steps: 4", "steps: 1000000").replace("[0, 1]", "[0]"))
    with subprocess.Popen([sys.executable, "-m", "dtkit", "study", path, "--out", path.parent / "out"]) as process:
        try:
            wait_for(lambda: list(path.parent.glob("out/*/checkpoint.safetensors")))
            workers = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()

    def alive(worker):
        try:
            return worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert workers
    wait_for(lambda: not any(map(alive, workers)))
    assert list(path.parent.rglob(".draft-*")) == []


def test_one_run_is_scored_at_several_temperatures(lift, path, tmp_path):
    cooler = "DT at temperature 0.5"
    methods = "methods: {DT: {preset: paper-small, temperatures: [0.5]}}\n"
    claim = f"claims: {{Cooler: {{dataset: lift-mixed, measure: return, more: {cooler}, less: DT}}}}\n"
    path.write_text(STUDY.partition("methods:")[0] + methods + claim)
    folder = tmp_path / "out"
    assert main(["study", str(path), "--out", str(folder)]) == 0
    results = read_tables(folder)[1]["results"].set_index(["method", "seed"])["return"]
    runs = sorted(folder.glob("*/run.json"))
    expected = dt.evaluate(dt.load_policy(runs[0].parent), episodes=2, temperature=0.5, horizon=4).mean_return
    assert len(runs) == 2 and results["DT", 0] != results[cooler, 0] == pytest.approx(expected, rel=1e-5)
    assert pd.read_csv(folder / "claims.csv").of_more[0] == pytest.approx(results[cooler].mean(), rel=1e-4)
