"""Figures and tables that go into a paper."""

import html

import pandas as pd
import pytest
from PIL import Image

import dtkit as dt
from dtkit import show


def test_a_studys_views_come_back_as_tables_and_figures():
    with show.collecting() as figures:
        shown = show.study(show.ABLATION)
    assert list(shown.figures.values()) == figures and "Steering" in shown.figures
    default = next(line for line in show.latex(shown.tables["Scores"]).splitlines() if line.startswith("Default"))
    assert shown.tables["Scores"].iloc[0, 0] in default


def test_text_stays_text_in_latex():
    latex = show.latex(pd.DataFrame({"Success (%)": [r"\input{x}", "a_b"]}, ["R&D", "[1] $x$"]))
    for escaped in (r"Success (\%)", r"R\&D", r"\textbackslash input\{x\}", r"a\_b", r"{}[1] \$x\$"):
        assert escaped in latex


@pytest.mark.slow
def test_a_figure_is_saved_in_each_format(tmp_path):
    figure = show.lines({"Slow <arm>": [1, 3, 2], "Fast": [2, 2, 4]}, "Step", "Return")
    assert figure.save(tmp_path / "new" / "a.pdf").read_bytes().startswith(b"%PDF")
    assert "Slow <arm>" in html.unescape(figure.save(tmp_path / "a.svg").read_text())
    image = Image.open(figure.save(tmp_path / "a.PNG", 400, 300)).convert("RGBA")
    assert image.size == (1200, 900) and image.getpixel((0, 0)) == (255,) * 4
    with pytest.raises(dt.DtkitError, match="pdf, svg, png"):
        figure.save(tmp_path / "a.docx")
