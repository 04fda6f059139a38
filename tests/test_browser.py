"""Reports, in a real browser with no network."""

import base64
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from browser import chromium, drag, fits, playing, saved
from helpers import python, wait_for, write_notebook
from nbformat.v4 import new_markdown_cell
from PIL import Image

import dtkit as dt
from dtkit.show.cli import main
from dtkit.show.report import SHIPPED

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
DRAWN = "[...document.querySelectorAll('.plotly-graph-div')].every(figure => figure.querySelector('.trace, image'))"


@pytest.fixture(scope="module")
def report(lift, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    marked = [replace(each, quality=each.quality + MARKUP, source=f"</script>{MARKUP}") for each in lift]
    path = dt.Dataset(marked, lift.spec).save(folder / f"{MARKUP}.hdf5")
    assert main(["report", "-p", "budget", "tiny", "-p", "dataset", str(path), "--out", str(folder)]) == 0
    return folder / "report.html"


def visit(page, path):
    page.context.set_offline(True)
    page.goto(path.as_uri())
    page.wait_for_function(DRAWN)


def test_a_report_works_offline_and_shows_markup_as_text(report):
    with chromium() as page:
        visit(page, report)
        assert page.locator(".plotly-graph-div").count() >= 12 and "smoke run" in page.inner_text(".headline")
        assert page.inner_text("#record").count(MARKUP) >= 2 and page.locator("img[src=x]").count() == 0
        assert "proficient" + MARKUP in page.locator(".ytick").all_text_contents()

        slider = page.locator(".headline .dt-slider")
        first = playing(page, slider)
        drag(page, slider, 0.5, 0.01)
        lowest = playing(page, slider)
        slider.locator("input").first.press("ArrowRight")
        assert lowest < playing(page, slider) < first
        assert saved(page, slider)[4:8] == b"ftyp" and slider.locator(".dt-dots b").count() == 8

        box = slider.locator(".dt-value")
        for _ in range(2):  # the second time, the clip is already the nearest
            box.fill(str(lowest + 0.5))
            box.press("Enter")
            assert float(box.input_value()) == playing(page, slider) == lowest
        assert slider.get_by_text("Save clip").first.get_attribute("download").endswith("-start-0.mp4")

        slider.get_by_label("Beside it").select_option("value")
        assert float(slider.get_by_label("Second", exact=True).input_value()) == playing(page, slider, 1) > lowest
        drag(page, slider, 0.5, 1, pane=1)
        assert playing(page, slider, 1) > first
        slider.get_by_label("Beside it").select_option("demonstration")
        playing(page, slider, 1)
        assert MARKUP in slider.locator(".dt-pane").nth(1).inner_text()
        assert (page.faults, page.requests_made) == ([], [page.url])


def test_on_a_dark_phone_it_fits_and_a_finger_on_a_figure_scrolls(report, tmp_path):
    with chromium(viewport={"width": 375, "height": 700}, has_touch=True, color_scheme="dark") as page:
        visit(page, report)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375 and fits(page.locator(".dt-slider").first)
        finger = page.context.new_cdp_session(page)
        for figure in page.locator(".plotly-graph-div").all():
            figure.evaluate("figure => figure.querySelector('.nsewdrag').scrollIntoView({block: 'center'})")
            before = page.evaluate("scrollY")
            for kind, y in [("Start", 350), ("Move", 380), ("Move", 450), ("Move", 500), ("End", None)]:
                points = [{"x": 250, "y": y}] if y else []
                finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
            page.wait_for_function(f"scrollY < {before} - 50")
            strokes = figure.locator(".legend .js-line").evaluate_all("lines => lines.map(line => line.style.stroke)")
            assert len(set(strokes)) == len(strokes)
        figure.screenshot(path=tmp_path / "figure.png")
    assert max(Image.open(tmp_path / "figure.png").convert("L").getcolors())[1] < 60


def test_ones_own_notebook_looks_as_it_does_in_jupyterlab(tmp_path):
    Image.new("RGB", (30, 20), "red").save(tmp_path / "my plot.png")
    Image.new("RGB", (40, 20), "blue").save(tmp_path / "moving.gif")
    attached = {"a b.png": {"image/png": base64.b64encode((tmp_path / "my plot.png").read_bytes()).decode()}}
    stacked = [r"$$\begin{aligned}a&=1\\b&=2\end{aligned}$$", r"\begin{gather}a\\b\end{gather}"]
    stacked += [r"\begin{eqnarray}a&=&\arg\max_x \mathbb E\label{one}\\b&=&2\end{eqnarray}"]
    path = write_notebook(
        tmp_path / "thesis" / "mine.ipynb",
        new_markdown_cell(
            "# *Mine* & `yours`\n" r"$a<b$ <!-- hidden --> and $$\frac{1}{2}$$ ![Plot](../my%20plot.png)"
        ),
        new_markdown_cell('![](attachment:a%20b.png) <img src="attachment:a b.png">', attachments=attached),
        new_markdown_cell("\n\n".join(stacked)),
        "from IPython.display import SVG, Image, Math",
        """SVG('<svg xmlns="http://www.w3.org/2000/svg" width="50" height="20"><circle r="9"/></svg>')""",
        "Image('../moving.gif')",
        "Math(r'\\sqrt{x}')",
        "import pandas as pd\npd.DataFrame([1, 2]).style.highlight_max()",
        "import plotly.express as px\npx.line(y=[1, 3, 2])",
    )
    assert main(["report", str(path), "--out", str(tmp_path)]) == 0
    with chromium(color_scheme="dark") as page:
        visit(page, tmp_path / "report.html")
        page.wait_for_function("document.querySelectorAll('mjx-container').length == 6")
        assert page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)") == [30, 30, 30, 50, 40]
        drawn = [page.locator(f"[data-mml-node={name}]").count() for name in ("mfrac", "msqrt", "mtr", "merror")]
        assert drawn == [1, 1, 6, 0] and page.locator("[data-c='1D53C']").count() == 1
        assert "hidden" not in page.inner_text("body") and "$" not in page.inner_text("body")
        assert page.title() == page.inner_text("h1") == page.inner_text("nav li") == "Mine & yours"
        assert (
            page.locator("table[id^=T_] td").last.evaluate("cell => getComputedStyle(cell).color") == "rgb(28, 33, 40)"
        )

        figure = page.locator(".plotly-graph-div")
        figure.hover()
        before = figure.evaluate("figure => [...figure.layout.xaxis.range]")
        page.mouse.down()
        page.mouse.move(700, figure.bounding_box()["y"] + 320, steps=5)
        page.mouse.up()
        page.wait_for_function(f"document.querySelector('.plotly-graph-div').layout.xaxis.range[0] > {before[0]}")
        assert (page.faults, page.requests_made) == ([], [page.url])


@pytest.mark.skipif(not shutil.which("firefox"), reason="Firefox is not on the PATH")
def test_the_slider_works_in_firefox(report, tmp_path):
    """Playwright drives only its own build of Firefox, so a script in the page moves the slider."""
    script = """<script type="module">
    const slider = document.querySelector(".headline .dt-slider");
    const [range, video] = ["input[type=range]", "video"].map((part) => slider.querySelector(part));
    async function playing() {
      while (!(video.videoWidth && video.currentTime > 0)) await new Promise((done) => setTimeout(done, 50));
      return slider.querySelector("dd").textContent;
    }
    const first = await playing();
    range.value = 0;
    for (const kind of ["input", "change"]) range.dispatchEvent(new Event(kind));
    dump(`played ${first} ${await playing()}\\n`);
    </script>"""
    (tmp_path / "driven.html").write_text(report.read_text() + script)
    settings = {"browser.dom.window.dump.enabled": "true", "network.dns.disabled": "true", "media.autoplay.default": 0}
    (tmp_path / "user.js").write_text("".join(f'user_pref("{name}", {value});\n' for name, value in settings.items()))
    command = ["firefox", "--headless", "--no-remote", "--profile", tmp_path, (tmp_path / "driven.html").as_uri()]
    with (
        (tmp_path / "said").open("w") as said,
        subprocess.Popen(command, stdout=said, env=os.environ | {"HOME": str(tmp_path)}) as firefox,
    ):
        try:
            played = wait_for(lambda: re.search(r"played (\S+) (\S+)\n", (tmp_path / "said").read_text()), 90)
        finally:
            firefox.terminate()
    assert float(played[2]) < float(played[1])


def test_plain_papermill_then_nbconvert_keeps_the_figures_and_the_slider(lift, tmp_path):
    notebook = SHIPPED / "04_steer_rollouts.ipynb"
    done = python("-m", "papermill", notebook, "out.ipynb", "-p", "budget", "tiny", "-p", "run", "run", cwd=tmp_path)
    assert done.returncode == 0 and (tmp_path / "run" / "checkpoint.safetensors").exists(), done.stderr
    assert python("-m", "nbconvert", "--to", "html", "out.ipynb", cwd=tmp_path).returncode == 0
    with chromium() as page:
        visit(page, tmp_path / "out.html")
        slider = page.locator(".dt-slider")
        first = playing(page, slider)
        drag(page, slider, 0.5, 0)
        assert playing(page, slider) < first and page.locator(".plotly-graph-div").count() == 3


def test_a_batchs_index_compares_settings_scores_and_curves(lift, tmp_path):
    sets = ["{name: short, steps: 4}", "{name: wrong, preset: nosuch}", "{name: long, steps: 8}"]
    (tmp_path / "sets.yaml").write_text("\n".join(f"- {each}" for each in sets))
    assert (
        main(["report", "04", "-f", str(tmp_path / "sets.yaml"), "-p", "budget", "tiny", "--out", str(tmp_path)]) == 1
    )
    with chromium() as page:
        visit(page, tmp_path / "index.html")
        heads, short, wrong, _ = (row.split("\t") for row in page.locator("tr").all_inner_texts())
        assert heads == ["Report", "preset", "steps", "Episodes", "Success", "Mean return"]
        assert (
            short[:5] == ["short (smoke run)", "default", "4", "3", "0% (0% to 56%)"] and wrong[0] == "wrong (failed)"
        )
        assert page.locator(".legendtext").all_text_contents() == ["As requested", "short", "long", "short", "long"]
