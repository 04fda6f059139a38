"""Driving the system's Chromium."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

from helpers import wait_for

PLAYING = "video => video.videoWidth > 0 && video.currentTime > 0 && !video.paused"


@contextmanager
def chromium(**options):
    """A page, with its `faults` and the addresses of its `requests` as they come."""
    from playwright.sync_api import expect, sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "these tests need Chromium on the PATH: apt install chromium"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])
        page = browser.new_page(**{"viewport": {"width": 1200, "height": 1000}} | options)
        page.set_default_timeout(60_000)
        page.faults, page.requests_made = [], []
        page.on("console", lambda message: message.type == "error" and page.faults.append(message.text))
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("dialog", lambda dialog: page.faults.append(dialog.message))
        page.on("request", lambda sent: sent.url.startswith(("data:", "blob:")) or page.requests_made.append(sent.url))
        yield page
        browser.close()


@contextmanager
def lab(folder):
    """`dtkit lab` in a folder. Yields what the server says of itself."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    homes = {f"JUPYTER_{name}_DIR": str(folder / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    offline = ["--LabApp.news_url=", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    options = ["--no-browser", "--allow-root", f"--port={port}", "--LabApp.extension_manager=readonly", *offline]
    command = [sys.executable, "-m", "dtkit", "lab", *options, "--LabApp.expose_app_in_browser=True"]
    with subprocess.Popen(command, cwd=folder, env=os.environ | homes | {"DTKIT_QUIET": ""}) as process:
        try:
            yield json.loads(
                wait_for(lambda: "".join(path.read_text() for path in folder.glob("RUNTIME/jpserver-*.json")))
            )
        finally:
            process.terminate()


def command(page, name, **arguments):
    """One of JupyterLab's, as its menus would give it. It does not wait for the command to end."""
    page.evaluate("([name, given]) => { jupyterapp.commands.execute(name, given) }", [name, arguments])


def drag(page, slider, *places, release=True, pane=0):
    track = slider.locator("input[type=range]").nth(pane)
    track.scroll_into_view_if_needed()
    box = track.bounding_box()
    for turn, place in enumerate(places):
        page.mouse.move(box["x"] + 8 + place * (box["width"] - 16), box["y"] + box["height"] / 2)
        if turn == 0:
            page.mouse.down()
    if release:
        page.mouse.up()


def playing(page, slider, pane=0):
    """The first fact of a pane, once its clip plays."""
    shown = slider.locator(".dt-pane").nth(pane)
    page.wait_for_function(PLAYING, arg=shown.locator("video").element_handle())
    return float(shown.locator("dd").first.inner_text().split()[0])


def saved(page, slider):
    with page.expect_download() as download:
        slider.get_by_text("Save clip").first.click()
    return download.value.path().read_bytes()


def fits(slider):
    """Nothing sticks out of it, and no fact breaks across lines."""
    return slider.evaluate("""root => {
        const right = Math.min(root.getBoundingClientRect().right, innerWidth) + 1;
        const parts = [...root.querySelectorAll("input, select, video, a, dd")];
        const isWhole = [...root.querySelectorAll("dd")].every(fact => fact.offsetHeight < 30);
        return isWhole && parts.every(part => part.getBoundingClientRect().right <= right);
    }""")
