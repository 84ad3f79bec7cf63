"""What `check` finds, as the page and a notebook show it."""

import pytest
from support import MIB

import letgo

pytestmark = pytest.mark.slow

HISTORY = []


def step():
    HISTORY.append({"</script>": bytearray(MIB)})


@pytest.fixture(scope="module")
def report():
    yield letgo.check(step, calls=12)
    HISTORY.clear()


def assert_shows_the_cut_and_the_line(page):
    assert "cut this" in page.locator(".lg-path .lg-cut").first.inner_text()
    assert 'HISTORY.append({"</script>": bytearray(MIB)})' in page.locator(".lg-line.lg-blamed").first.inner_text()


def test_the_page(visit, report):
    page = visit(report)
    assert_shows_the_cut_and_the_line(page)
    assert "culprit" in page.locator("#timeline tr", has_text="HISTORY").inner_text()


def test_a_notebook(browser, report):
    with browser.new_page(offline=True) as page:
        page.set_content(report._repr_html_())
        assert_shows_the_cut_and_the_line(page)
        assert page.locator("script").count() == 0
