"""Size of the HTML report, and how long headless Chromium takes to draw it, beside a report with nothing in it.

    python benchmarks/html_report.py [PAGE.html ...]

Needs playwright, and chromium on PATH.
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from letgo._model.report import Report
from letgo._render.html import render_page

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from html_samples import large

RUNS = 5
# The second frame starts only when the first has been painted.
DRAWN = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done(performance.now()))))"


def seconds_to_draw(browser: Browser, file: Path) -> float:
    with browser.new_page(offline=True) as page:
        page.goto(file.resolve().as_uri())
        return float(page.evaluate(DRAWN)) / 1000


def main() -> None:
    program = shutil.which("chromium") or sys.exit("needs chromium on PATH")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        files = [Path(folder, "empty.html"), Path(folder, "1024-ranks.html"), *map(Path, sys.argv[1:])]
        files[0].write_text(render_page(Report()))
        files[1].write_text(render_page(large()))
        browser = playwright.chromium.launch(executable_path=program)
        times = [statistics.median(seconds_to_draw(browser, file) for _ in range(RUNS)) for file in files]
        for file, seconds in zip(files, times, strict=True):
            print(
                f"{file.name:24} {file.stat().st_size / 1e6:6.2f} MB {seconds:6.2f} s {seconds / times[0]:6.1f} x empty"
            )


if __name__ == "__main__":
    main()
