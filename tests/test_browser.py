"""Reports and live JupyterLab, in the system's Chromium."""

import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import nbformat
import pytest
from helpers import wait_for

import dtkit as dt
from dtkit.show.cli import main
from dtkit.show.report import SHIPPED

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
PLAYING = "video => video.videoWidth > 0 && video.currentTime > 0 && !video.paused"


@pytest.fixture
def page():
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "these tests need Chromium on the PATH: apt install chromium"
    expect.set_options(timeout=180_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--enable-unsafe-swiftshader"])
        page = browser.new_page(viewport={"width": 1200, "height": 1000})
        page.set_default_timeout(180_000)
        yield page
        browser.close()


def drag(page, track, start, *shares):
    box = track.bounding_box()
    y = box["y"] + box["height"] / 2
    start.hover() if start else page.mouse.move(box["x"] + box["width"] / 2, y)
    page.mouse.down()
    for share in shares:
        page.mouse.move(box["x"] + share * box["width"], y, steps=3)
    page.mouse.up()


def test_a_report_works_offline_and_shows_markup_as_text(page, lift, tmp_path):
    marked = [replace(each, quality=each.quality + MARKUP, source=f"</script>{MARKUP}") for each in lift]
    path = dt.Dataset(marked, lift.spec).save(tmp_path / f"{MARKUP}.hdf5")
    assert main(["report", "-p", "budget", "tiny", "-p", "dataset", str(path), "--out", str(tmp_path)]) == 0
    faults, requests = [], []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("request", lambda request: request.url.startswith(("data:", "blob:")) or requests.append(request.url))
    page.context.set_offline(True)
    page.goto((tmp_path / "report.html").as_uri())

    page.wait_for_function("[...document.querySelectorAll('.figure')].every(f => f.querySelector('.trace, canvas'))")
    page.wait_for_function("[...document.querySelectorAll('video')].every(video => video.videoWidth > 0)")
    assert page.locator(".figure").count() >= 8
    assert page.locator("#record").inner_text().count(MARKUP) >= 2 and page.locator("img[src=x]").count() == 0
    assert "proficient" + MARKUP in page.locator(".ytick").all_text_contents()

    def requested():
        card = page.locator("#lead [data-stop]:visible")
        page.wait_for_function(PLAYING, arg=card.locator("video").element_handle())
        return float(card.locator("dd").first.inner_text())

    first, slider = requested(), page.locator("#lead input")
    drag(page, slider, None, 0.01)
    lowest = requested()
    slider.press("ArrowRight")
    assert lowest < requested() < first

    page.emulate_media(media="print")
    page.locator("img.still").wait_for()
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 375, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= 375")
    assert (faults, requests) == ([], [page.url])


@pytest.fixture
def lab(tmp_path):
    """`dtkit lab` on a user's copy of the steering notebook, which is tiny and notes each rollout."""
    notebook = nbformat.read(SHIPPED / "04_steer_rollouts.ipynb", 4)
    parameters = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += """
budget = "tiny"
import dtkit, dtkit.show.steering, time
def noted(policy, target, *args, **options):
    print(target, file=open("rollouts.txt", "a"), flush=True)
    while open("hold.txt").read():
        time.sleep(0.05)
    return dtkit.evaluate(policy, target, *args, **options)
dtkit.show.steering.evaluate = noted
"""
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks" / "hold.txt").touch()
    nbformat.write(notebook, tmp_path / "notebooks" / "04_steer_rollouts.ipynb")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    homes = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    offline = ["--LabApp.news_url=", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    options = ["--no-browser", "--allow-root", f"--port={port}", "--LabApp.extension_manager=readonly", *offline]
    command = [sys.executable, "-m", "dtkit", "lab", *options]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | homes) as process:
        try:
            about = wait_for(lambda: "".join(map(type(tmp_path).read_text, tmp_path.glob("RUNTIME/jpserver-*.json"))))
            yield json.loads(about)
        finally:
            process.terminate()


def test_dragging_the_live_slider_plays_a_new_clip_and_queues_nothing(page, lab, tmp_path):
    from playwright.sync_api import expect

    assert lab["token"] and lab["hostname"] == "localhost"
    page.goto(f"{lab['url']}?token={lab['token']}")
    expect(page.locator("#jp-main-statusbar")).to_contain_text("Idle")
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_text("Run All Cells", exact=True).click()
    expect(page.locator(".dt-findings")).to_be_attached()
    page.locator(".jp-Notebook .jp-WindowedPanel-outer").evaluate("panel => panel.scrollTo(0, 600)")

    widget = page.locator(".dt-slider")
    track, handle, number = (widget.locator(part).first for part in (".noUi-base", ".noUi-handle", "input"))
    widget.scroll_into_view_if_needed()

    def settled():
        expect(widget.locator("dd").first).to_have_text(f"{float(number.input_value()):.1f}")
        page.wait_for_function(PLAYING, arg=widget.locator("video").element_handle())
        return widget.locator("video").get_attribute("src")

    def rollouts():
        return (tmp_path / "notebooks" / "rollouts.txt").read_text().split()

    first = settled()
    start = number.input_value()
    drag(page, track, handle, 0.7, 0.4, 0.1)
    expect(number).not_to_have_value(start)
    assert settled() != first and len(rollouts()) == 2

    # The page keeps answering while the kernel is held in a rollout, and only the last of six moves follows it.
    (hold := tmp_path / "notebooks" / "hold.txt").write_text("hold")
    for share in (0.2, 0.3, 0.45, 0.55, 0.65, 0.75):
        drag(page, track, handle, share)
    hold.write_text("")
    wait_for(lambda: len(rollouts()) > 3)
    settled()
    last = float(number.input_value())
    assert [float(target) for target in rollouts()[3:]] == [last]
    assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0
