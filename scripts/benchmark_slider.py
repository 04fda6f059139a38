"""The slider's waits, in JupyterLab and a real browser. It needs `make test-all`'s packages, and an idle machine.

python scripts/benchmark_slider.py                    # on the quick report's Lift run
python scripts/benchmark_slider.py docs/slider.gif    # and record the README's picture
"""

import io
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from browser import chromium, command, drag, lab, playing
from helpers import wait_for, write_notebook

from dtkit.show import Experiment

# As notebook 04 does, with a run that has no clips yet.
CELL = """import time, dtkit as dt
policy, data, make = dt.load_policy("../run"), dt.load("lift-mixed", scale=1 / 3), dt.slider
began = time.perf_counter()
slider = make(policy, data)
cold = time.perf_counter() - began
began = time.perf_counter()
make(policy, horizon=399).backlog.replace([])
open("first.txt", "w").write(f"{time.perf_counter() - began:.2f} s, or {cold:.2f} s if the kernel has yet to simulate")
slider"""
# From an event to the first frame of another clip, as the page itself measures it.
WAIT = """([root, place, event]) => new Promise(resolve => {
    const [input, video] = [root.querySelector("input"), root.querySelector("video")];
    const send = kind => input.dispatchEvent(new Event(kind));
    const began = performance.now();
    setTimeout(() => resolve(Infinity), 10000);
    input.value = place;
    send("input");
    if (event == "change") send("change");
    const shown = () => root.querySelector(".dt-waiting") ? video.addEventListener("loadeddata", shown, {once: true})
        : requestAnimationFrame(() => resolve(performance.now() - began));
    video.addEventListener("loadeddata", shown, {once: true});
})"""


def record(page: Any, slider: Any, path: str) -> None:
    frames, durations = [], []
    for place, seconds in [(0.875, 2.2), (0.625, 3.2), (0.375, 4.6)]:
        drag(page, slider, 0.5, place)
        last, end = time.monotonic(), time.monotonic() + seconds
        while last < end:
            frames.append(Image.open(io.BytesIO(page.screenshot(clip=slider.bounding_box()))).convert("RGB"))
            page.wait_for_timeout(80)
            durations.append(1000 * (time.monotonic() - last))
            last = time.monotonic()
    palette = frames[len(frames) // 2].quantize(
        48, Image.Quantize.FASTOCTREE
    )  # one for all, so that frames differ little
    frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=durations, loop=0, optimize=True)


def main(folder: Path, picture: str | None = None) -> None:
    shutil.copytree(Experiment().policy.run, folder / "run", ignore=shutil.ignore_patterns("slider"))
    write_notebook(folder / "notebooks" / "time.ipynb", CELL)
    with lab(folder) as server, chromium(viewport={"width": 1150, "height": 1300}) as page:
        page.goto(f"{server['url']}lab/tree/notebooks/time.ipynb?token={server['token']}")
        wait_for(lambda: "Idle" in page.inner_text("body"))
        command(page, "notebook:run-all-cells")
        slider = page.locator(".dt-slider")
        playing(page, slider)
        print("The first clip of a fresh run:", (folder / "notebooks" / "first.txt").read_text())
        wait_for(lambda: len(list(folder.glob("run/slider/*/spread-*"))) >= 18)
        for label, event, places in [
            ("A drag to the next clip", "input", [index / 16 for index in range(16)]),
            ("A release to an exact target", "change", [(index + 0.5) / 16 for index in range(0, 16, 2)]),
        ]:
            waits = []
            for place in places:
                waits.append(page.evaluate(WAIT, [slider.element_handle(), place, event]))
                page.wait_for_timeout(1500 if event == "change" else 100)  # for its spread
            print(f"{label}: {statistics.median(waits):.0f} ms, at worst {max(waits):.0f}, over {len(waits)}")
        if picture:
            record(page, slider, picture)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
