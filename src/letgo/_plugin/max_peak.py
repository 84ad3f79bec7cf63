"""`@pytest.mark.max_peak`: `peak`, on the body of a test."""

import pytest

from letgo._model.errors import InputError
from letgo._plugin.bodies import Body, wrap_body
from letgo._render.text import render_text
from letgo._session.peak import PeakWatch, parse_limit


def arm(item: pytest.Item, mark: pytest.Mark) -> None:
    sizes = [*mark.args, *mark.kwargs.values()]
    if len(sizes) != 1 or sizes[0] is None or not set(mark.kwargs) <= {"limit"}:
        pytest.fail("letgo: max_peak takes one size, as in max_peak('8GiB')", pytrace=False)
    try:
        limit = parse_limit(sizes[0])
    except InputError as error:
        raise pytest.fail.Exception(f"letgo: {error}", pytrace=False) from None
    wrap_body(item, lambda body: _measure(body, limit))


def _measure(body: Body, limit: int | None) -> None:
    __tracebackhide__ = True
    watch = PeakWatch(limit, own_only=True)  # what is there already depends on which tests came before
    watch.start()
    try:
        body()
    except BaseException:
        watch.abandon()
        raise
    report = watch.stop("early")
    if report.verdict != "pass":
        pytest.fail(render_text(report), pytrace=False)
