import contextlib
import os
import shutil

import pytest

from letgo._render.html import render_page

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    """One for each module: Playwright runs an event loop, which other tests must not find running."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a report or a document from a file. Any request, dialog or console message fails the test."""
    trouble = []
    with contextlib.ExitStack() as pages:

        def visit(report, **options):
            file = tmp_path / f"{len(os.listdir(tmp_path))}.html"
            file.write_text(report if isinstance(report, str) else render_page(report), encoding="utf-8")
            page = browser.new_page(offline=True, **{"viewport": {"width": 1200, "height": 900}, **options})
            pages.callback(page.close)
            page.set_default_timeout(20_000)
            page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))
            page.on("console", lambda message: trouble.append(message.text))
            page.on("pageerror", lambda error: trouble.append(str(error)))
            page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
            page.goto(file.as_uri())
            return page

        yield visit
    assert trouble == []
