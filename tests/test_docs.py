"""The manual's Python examples run, page by page, and its links lead somewhere."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import dtkit as dt
from dtkit.experiments.plans import read_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_examples_run_at_a_tiny_size(page, lift, tmp_path, monkeypatch):
    def briefly(data, config=None, *args, **options):
        return train(data, replace(config or dt.Config(), steps=3), *args, **options)

    train, load = dt.train, dt.load
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dt, "train", briefly)
    monkeypatch.setattr(dt, "load", lambda source, **options: load(source, **options | {"scale": 0.006}))
    monkeypatch.setattr("dtkit.sim.tasks.Task.horizon", 3)
    lift.save("demos.hdf5")
    names = {}
    for example in blocks(page, "python"):
        exec(example, names)
    assert any(isinstance(value, dt.Policy | dt.Dataset) for value in names.values())


def test_the_example_study_is_valid(tmp_path):
    (tmp_path / "example.yaml").write_text(blocks(ROOT / "docs" / "studies.md", "yaml")[0])
    assert len(read_study(tmp_path / "example.yaml").cells) == 18


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
