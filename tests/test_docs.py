"""The manual's Python examples run, page by page, and its links lead somewhere."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import dtkit as dt
from dtkit.study.plans import read_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


MANUAL = {page.name: page.read_text() for page in PAGES}
for released in ROOT.glob("tests/stored/*/manual.md"):  # with a heading for each of its pages
    MANUAL |= {f"released {text.split()[0]}": text for text in released.read_text().split("\n## ")}


@pytest.mark.parametrize("page", [page for page in MANUAL if blocks(MANUAL[page], "python")])
def test_examples_run_at_a_tiny_size(page, lift, tmp_path, monkeypatch):
    def briefly(data, config=None, *args, **options):
        steps = 3 + (config is not None and config.steps == 6000)  # one example goes further
        return train(data, replace(config or dt.Config(), steps=steps), *args, **options)

    train, load = dt.train, dt.load
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dt, "train", briefly)
    monkeypatch.setattr(dt, "improve", partial(dt.improve, updates=1, episodes=2))
    monkeypatch.setattr(dt, "load", lambda source, **options: load(source, **options | {"scale": 0.006}))
    monkeypatch.setattr("dtkit.tasks.arms.arm.Arm.horizon", 3)
    monkeypatch.setattr("dtkit.run.preparing.horizon_of", lambda data: 3)
    lift.save("demos.hdf5")
    names = {}
    for example in blocks(MANUAL[page], "python"):
        exec(example, names)
    assert any(isinstance(value, dt.Policy | dt.Dataset) for value in names.values())


def test_the_example_study_is_valid(tmp_path):
    (tmp_path / "example.yaml").write_text(blocks(MANUAL["studies.md"], "yaml")[0])
    assert len(read_study(tmp_path / "example.yaml").cells) == 18


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
