"""A study's verdicts."""

import numpy as np
import pandas as pd
import pytest

import dtkit as dt
from dtkit.show import study_views
from dtkit.study.claims import judge
from dtkit.study.plans import read_study
from dtkit.study.studies import run_study
from dtkit.study.tables import read_claims, write_tables

STUDY = "datasets: lift-mixed\nscale: 0.006\nseeds: [0, 1, 2]\nmethods: {A: {sweep: true}, B: }\nclaims:\n"


def study_of(tmp_path, **claims):
    lines = [
        f"  {name}: [{', '.join(f'{{dataset: lift-mixed, {each}}}' for each in parts)}]"
        for name, parts in claims.items()
    ]
    (tmp_path / "claims.yaml").write_text(STUDY + "\n".join(lines))
    return read_study(tmp_path / "claims.yaml")


def scores_of(study, successes):
    """A's return follows its target, 20 short at the lowest. Its loss is the lower."""
    scores = {}
    for cell in study.cells:
        won = np.arange(100) < successes[cell.method][cell.seed]
        scores[cell.folder] = {
            "results": [{"success": won.mean(), "return": 0.0, "episodes": 100}],
            "episodes": [{"episode": index, "success": each, "return": 0.0} for index, each in enumerate(won)],
            "curves": [
                {"step": 1, "loss": 9.0},
                {"step": 2, "loss": (cell.method == "B") * (0.99 + cell.seed / 100) + cell.seed / 10},
            ],
            "sweeps": [{"target": 450, "return": 450 - cell.seed}, {"target": 400, "return": 380 - cell.seed}],
        }
    return scores


def judged(tmp_path, successes, **claims):
    study = study_of(tmp_path, **claims)
    write_tables(study, scores_of(study, successes), tmp_path, "")
    return read_claims(tmp_path)


@pytest.mark.parametrize(
    ("successes", "verdict"),
    [
        ({"A": [90, 92, 88], "B": [30, 35, 40]}, "holds"),
        ({"A": [30, 35, 40], "B": [90, 92, 88]}, "does not hold"),
        ({"A": [90, 50, 70], "B": [40, 55, 60]}, "cannot tell"),
        ({"A": [100] * 3, "B": [100] * 3}, "cannot tell"),
        ({"A": [100] * 3, "B": [99] * 3}, "cannot tell"),  # the seeds agree, but on three episodes in all
    ],
)
def test_a_verdict_follows_the_interval(tmp_path, successes, verdict):
    assert judged(tmp_path, successes, Better=["measure: success, more: A, less: B"]).verdict.item() == verdict


def test_equal_scores_leave_doubt_and_say_what_could_have_been_seen(tmp_path):
    claim = {"Better": ["measure: success, more: A, less: B"]}
    row = judged(tmp_path, {"A": [0] * 3, "B": [0] * 3}, **claim).iloc[0]
    assert (row.low, row.high) == pytest.approx((-0.0122, 0.0122), abs=1e-4)  # Clopper and Pearson's, for 0 of 300
    assert row.high < row.detectable < 1.5 * row.high


def test_losses_sweeps_and_claims_of_several_parts(tmp_path, monkeypatch):
    follows = "measure: return, method: A, more: highest target, less: lowest target"
    short = "measure: shortfall, method: A, more: lowest target, less: highest target"
    table = judged(
        tmp_path,
        {"A": [50] * 3, "B": [50] * 3},
        Fits=["measure: loss, more: B, less: A, paper: =<b>1"],
        Steers=[follows, short, short.replace("highest target", "zero")],
        Half=[follows, "measure: success, more: A, less: B"],
        Wrong=[follows, "measure: loss, more: A, less: B"],
    )
    assert table.groupby("claim", sort=False).verdict.first().tolist() == ["holds"] * 2 + [
        "cannot tell",
        "does not hold",
    ]
    np.testing.assert_allclose(table[["of_more", "of_less"]][:4], [[1.1, 0.1], [449, 379], [21, 1], [21, 0]])

    shown = []
    monkeypatch.setattr(study_views, "display", lambda *things: shown.extend(thing.data for thing in things))
    study_views.show_claims(table)
    assert "Wrong: does not hold" in "".join(shown) and "=&lt;b&gt;1" in "".join(shown)


def test_a_claim_on_the_data_compares_whole_episodes(tmp_path, lift):
    path = (lift + lift.labelled(quality="again")[:4]).save(tmp_path / "data.hdf5")
    (tmp_path / "data.yaml").write_text(
        f"datasets: {path}\nclaims: {{X: {{dataset: {path}, measure: dense return, more: machine, less: again}}}}"
    )
    row = judge(read_study(tmp_path / "data.yaml"), {"results": pd.DataFrame({"dataset": [str(path)], "error": None})})
    assert row.of_more.item() == pytest.approx(lift.filter(quality="machine").returns.mean())
    assert row.of_less.item() == pytest.approx(lift[:4].returns.mean())


def test_cells_that_failed_give_no_verdict(tmp_path):
    study = study_of(tmp_path, X=["measure: loss, more: A, less: B"], Y=["measure: return, more: A, less: B"])
    scores = scores_of(study, {"A": [90] * 3, "B": [0] * 3})
    for failed in ("B", "AB"):
        scores |= {cell.folder: {"results": [{"error": "no"}]} for cell in study.cells if cell.method in failed}
        write_tables(study, scores, tmp_path, "")
        assert read_claims(tmp_path).verdict.tolist() == ["cannot tell"] * 2


@pytest.mark.parametrize(
    ("comparison", "cause"),
    [
        ("measure: success, more: A, less: C", "'C'. Choose from: A, B"),
        ("measure: shortfall, more: A, less: B", "swept method"),
        ("measure: return, method: B, more: lowest target, less: highest target", "swept method"),
        ("measure: speed, more: A, less: B", "measure"),
        ("measure: return, more: A, less: A", "with itself"),
        ("measure: dense return, more: machine, less: god", "'god'"),
    ],
)
def test_mistaken_claims_are_refused(tmp_path, comparison, cause):
    with pytest.raises(dt.DtkitError, match=cause):
        run_study(study_of(tmp_path, X=[comparison]), tmp_path / "out")
