"""Live JupyterLab, in a real browser."""

import nbformat
import pytest
from browser import chromium, command, drag, fits, lab, playing, saved
from helpers import wait_for, write_lerobot, write_notebook
from PIL import Image

from dtkit.show.report import SHIPPED

pytestmark = pytest.mark.slow

# It keeps the kernel busy for as long as the file exists.
HOLD = "import os, time\nopen('held', 'w').close()\nwhile os.path.exists('held'):\n    time.sleep(0.05)"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def server(folder, lift):
    with lab(folder) as about:
        assert about["token"] and about["hostname"] == "localhost"
        yield about


@pytest.fixture
def page(server):
    with chromium(viewport={"width": 1200, "height": 1600}) as page:
        yield page


def run(page, server, path):
    from playwright.sync_api import expect

    page.address = f"{server['url']}lab/workspaces/{path.stem}/tree/notebooks/{path.name}"
    page.goto(f"{page.address}?token={server['token']}")
    expect(page.locator("#jp-main-statusbar")).to_contain_text("Idle")
    command(page, "notebook:run-all-cells")


def reload(page):
    page.evaluate("() => jupyterapp.commands.execute('docmanager:save').then(() => null)")
    page.goto(page.address)


def test_training_says_where_it_stopped_and_survives_a_reload_in_the_dark(page, server, folder):
    from playwright.sync_api import expect

    cells = [cell for cell in nbformat.read(SHIPPED / "03_train.ipynb", 4).cells if cell.cell_type == "code"]
    training = next(cell for cell in cells if "live_curves" in cell.source)
    given = "budget, steps = 'tiny', 10**6"
    often = "import dtkit.training\ndtkit.training.LOGS = 10**5"
    run(page, server, write_notebook(folder / "notebooks" / "train.ipynb", cells[0], given, often, cells[1], training))
    page.locator(".js-plotly-plot .trace").first.wait_for(state="attached")
    expect(page.locator(".jp-OutputArea").last).to_contain_text("Training:")
    command(page, "notebook:interrupt-kernel")
    error = page.locator("[data-mime-type='application/vnd.jupyter.stderr']")
    expect(error).to_contain_text("Run it again to go on")
    assert len(error.inner_text().strip().splitlines()) == 1

    reload(page)
    figure = page.locator(".jp-OutputArea-output", has=page.locator("img:visible, .main-svg:visible"))
    figure.wait_for()
    assert "model not found" not in page.inner_text("body") and page.locator(".jupyter-widgets").count() == 0
    command(page, "apputils:change-theme", theme="JupyterLab Dark")
    page.wait_for_function(
        "document.body.dataset.jpThemeLight == 'false' && !document.querySelector('#jupyterlab-splash')"
    )
    figure.screenshot(path=folder / "figure.png")
    assert max(Image.open(folder / "figure.png").convert("L").getcolors())[1] < 60


def test_the_slider_answers_while_the_kernel_is_busy_and_after_a_reload(page, server, folder, lift_policy):
    from playwright.sync_api import expect

    source = f"import dtkit as dt\ndt.slider(dt.load_policy({str(lift_policy.run)!r}), horizon=6)"
    run(page, server, write_notebook(folder / "notebooks" / "steer.ipynb", source, HOLD))
    slider = page.locator(".dt-slider")
    marks, number, status = (slider.locator(part) for part in (".dt-marks i", ".dt-value", ".dt-status"))
    first = playing(page, slider)
    wait_for((folder / "notebooks" / "held").exists)
    expect(marks).to_have_count(18)

    def settles():
        expect(status).to_have_text("")
        return playing(page, slider) == float(number.input_value())

    drag(page, slider, 0.8, 0.6, 0.47, release=False)
    assert "nearest" in status.inner_text() and 0 < abs(playing(page, slider) - float(number.input_value())) < 10
    page.mouse.up()
    assert "Working" in status.inner_text()
    drag(page, slider, 0.8, 0.25)
    assert settles()
    drag(page, slider, 0.8, 0.47)
    (folder / "notebooks" / "held").unlink()
    assert settles() and playing(page, slider) != first

    left = number.input_value()
    reload(page)
    expect(marks).to_have_count(19)
    expect(number).to_have_value(left)
    drag(page, slider, 0.8, 0.5)
    assert settles() and saved(page, slider)[4:8] == b"ftyp"

    drag(page, slider, 0.5, 0.41)
    command(page, "notebook:interrupt-kernel")
    drag(page, slider, 0.5, 0.66)
    assert settles() and slider.locator(".dt-pane .dt-warning", has_text="Interrupt").count() == 0

    number.fill("123")
    number.press("Enter")
    assert "asking for 123" in slider.locator(".dt-spread").inner_text() or not slider.locator(".dt-dots b").count()
    assert settles() and playing(page, slider) == 123
    expect(slider.locator(".dt-spread")).to_contain_text("asking for 123")

    page.set_viewport_size({"width": 620, "height": 900})
    command(page, "application:toggle-left-area")
    wait_for(lambda: fits(slider))
    assert [fault for fault in page.faults if "dt-" in str(fault) or "TypeError" in str(fault)] == []

    page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel().then(() => null)")
    reload(page)
    expect(page.locator(".dt-standby")).to_contain_text("Run the cell again")
    assert playing(page, slider) == first and "model not found" not in page.inner_text("body")


def test_the_bonus_slider_reaches_the_cells_after_it(page, server, folder):
    from playwright.sync_api import expect

    source = (
        "import dtkit as dt\nfrom dtkit import show\nchosen = show.bonus_slider(dt.load('lift-mixed', scale=0.006))"
    )
    run(
        page,
        server,
        write_notebook(folder / "notebooks" / "bonus.ipynb", source, "chosen", "print('is', chosen.value)"),
    )
    expect(page.locator(".jp-OutputArea").last).to_contain_text("is 500")
    page.locator(".dt-value").fill("200")
    page.locator(".dt-value").press("Enter")
    expect(page.locator(".dt-about").first).to_contain_text("a bonus of 200")
    page.locator(".jp-InputArea").last.click()
    command(page, "notebook:run-cell")
    expect(page.locator(".jp-OutputArea").last).to_contain_text("is 200")


def test_keys_label_recordings_and_the_labels_outlast_the_kernel(page, server, folder):
    from playwright.sync_api import expect

    recordings = write_lerobot(folder / "arm", "v3.0", (20, 25, 30), ["pan.pos", "lift.pos"])
    cells = [cell for cell in nbformat.read(SHIPPED / "01_inspect_data.ipynb", 4).cells if cell.cell_type == "code"]
    given = f"dataset = {str(recordings)!r}"
    run(page, server, write_notebook(folder / "notebooks" / "label.ipynb", cells[0], given, *cells[1:]))
    labeller, path = page.locator(".dt-labeller"), folder / "arm-labels.csv"
    order = []

    def press(*keys):
        expect(labeller.locator(".dt-names")).to_contain_text("lift.pos")
        order.append(labeller.locator("select").input_value().partition(":")[0])
        for key in keys:
            page.keyboard.press(key)

    labeller.locator(".dt-reasons").click()
    count = page.locator(".jp-Cell").count()
    press("ArrowRight", "b", "Shift+ArrowRight", "b")
    assert labeller.locator("video").evaluate("video => video.currentTime") == pytest.approx(11.5 / 30, abs=1e-3)
    press("m")
    press("f")
    expect(labeller.locator(".dt-saving")).to_contain_text("2 of 3 judged")
    rows = [f"{order[0]},bad,1,12", f"{order[0]},success,11,", f"{order[2]},failure,,"]
    assert path.read_text().split()[1:] == rows and page.locator(".jp-Cell").count() == count

    page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel().then(() => null)")
    command(page, "notebook:clear-all-cell-outputs")
    command(page, "notebook:run-all-cells")
    expect(page.locator(".dt-findings")).to_contain_text("Of the 2 whose outcome is known, 50% succeed")
    expect(labeller.locator("option", has_text=order[0])).to_contain_text("bad, success")
