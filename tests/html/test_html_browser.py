"""The page in Chromium. The `visit` fixture fails a test on any request or console message."""

import dataclasses
from dataclasses import replace

import pytest
from html_samples import CYCLE, GROWTH, large, small

from letgo._model.exhibits import Band, Exhibits, RankTotal, SegmentMap, Span, Timeline
from letgo._model.report import Account, Hop, Limit, Process, Report
from letgo._render.html import render_fragment, render_page

pytestmark = pytest.mark.slow

AWKWARD = "</script></style><!--<img src=x onerror=alert(1)>\"'&amp;{{7*7}}"
PIXEL = """(canvas, [x, y]) => {
    const copy = new OffscreenCanvas(1, 1).getContext("2d");
    copy.drawImage(canvas, -Math.floor(canvas.width * x), -Math.floor(canvas.height * y));
    return [...copy.getImageData(0, 0, 1, 1).data].slice(0, 3);
}"""
BACKGROUND = "node => getComputedStyle(node).backgroundColor"


def pixel(page, selector, x, y):
    return page.locator(selector).evaluate(PIXEL, [x, y])


def is_red(rgb):
    return rgb[0] > 2 * max(rgb[1:])


def window(page, section="#timeline"):
    plot = page.locator(f"{section} .plot")
    return float(plot.get_attribute("data-from")), float(plot.get_attribute("data-to"))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def renamed(value, name, field=""):
    """The same report, with `name` at the end of each of its free texts."""
    if isinstance(value, str):
        return value if field in ("kind", "severity", "evidence") or not value else value + name
    if isinstance(value, tuple):
        return tuple(renamed(item, name) for item in value)
    if isinstance(value, dict):
        return {key + name: renamed(item, name) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return replace(value, **{key: renamed(item, name, key) for key, item in vars(value).items()})
    return value


def test_the_answer_comes_first(visit):
    page = visit(small())
    assert page.inner_text("h1") == "2 problems in 20 steps of train.py"
    sections = page.locator("section").evaluate_all("nodes => nodes.map(node => node.id)")
    assert sections == ["findings", "timeline", "breakdowns", "account", "segments", "ranks", "limits"]
    fix = page.locator(".lg-fix").first.bounding_box()
    assert fix["y"] + fix["height"] < 600
    assert page.locator(".lg-scissors").all_inner_texts() == ["cut this: frees 4.0 MiB per call", "cut this"]


def test_a_loop_is_drawn_from_its_reference_to_its_holder(visit):
    path = (Hop("Engine", ".hook"), Hop("method", ".__self__", True, back_to="Engine"), Hop("Tensor"))
    page = visit(Report((replace(CYCLE, path=path),)))
    loop, top, bottom = (page.locator(name).first.bounding_box() for name in (".lg-loop", ".lg-holder", ".lg-back"))
    assert top["y"] < loop["y"] < top["y"] + top["height"]
    assert bottom["y"] < loop["y"] + loop["height"] < bottom["y"] + bottom["height"]
    assert loop["x"] + loop["width"] == pytest.approx(top["x"], abs=1)


def test_the_timeline_stacks_its_bands_and_can_hide_one(visit):
    page = visit(small())
    assert page.inner_text("#timeline .readout") == "step 60: 360.0 MiB, the peak"
    assert page.locator("#timeline tbody tr", has_text="culprit").inner_text().split()[0] == "job/train.py:31"
    assert is_red(pixel(page, "#timeline canvas", 0.95, 0.52))
    assert not is_red(pixel(page, "#timeline canvas", 0.95, 0.75))
    page.get_by_label("job/model.py:9").uncheck()
    assert page.inner_text("#timeline .readout") == "step 60: 260.0 MiB shown"
    assert is_red(pixel(page, "#timeline canvas", 0.95, 0.75))


def test_the_timeline_zooms_by_mouse(visit):
    page = visit(small())
    area = page.locator("#timeline .u-over")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.2, box["y"] + 50)
    assert page.inner_text("#timeline .readout") == "step 20: 130.0 MiB"
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.4, box["y"] + 50, steps=3)
    page.mouse.up()
    assert window(page) == pytest.approx((20, 40), abs=0.5)
    page.click("#timeline >> text=Reset")
    assert window(page) == (0, 100)


def test_the_timeline_works_by_keyboard(visit):
    page = visit(small())
    page.focus("#timeline .plot")
    press(page, "+", "ArrowRight")
    assert window(page) == (35, 85)
    assert page.inner_text("#timeline .readout") == "step 61: 172.0 MiB"
    press(page, "Home")
    assert window(page) == (0, 50)
    press(page, "-", "-", "Shift+ArrowRight")
    assert window(page) == (0, 100)
    assert page.inner_text("#timeline .readout") == "step 10: 120.0 MiB"
    page.select_option("#timeline select", "rank 1, cuda:0")
    assert window(page) == (0, 10)


def test_the_segment_map_starts_at_the_worst_segment(visit):
    page = visit(small())
    readout = page.locator("#segments .readout")
    assert readout.inner_text() == "Segment 2 of 3: 64.0 MiB, largest free block 60.0 MiB"
    assert is_red(pixel(page, ".segment canvas", 0.03, 0.5))
    assert not is_red(pixel(page, ".segment canvas", 0.1, 0.5))
    page.focus(".map")
    press(page, "ArrowRight")
    assert "private pool" in readout.inner_text()
    page.click(".map canvas", position={"x": 10, "y": 10})
    assert readout.inner_text() == "Segment 1 of 3: 100.0 MiB, full"


def test_tab_reaches_every_control(visit):
    page = visit(small())
    controls = page.locator("a, button, select, input, summary, [tabindex]").locator("visible=true")
    page.evaluate("addEventListener('focusin', event => event.target.dataset.reached = 'yes')")
    press(page, *["Tab"] * controls.count())
    assert page.locator("[data-reached]").count() == controls.count() > 20
    page.focus(".lg-note summary")
    press(page, "Enter")
    assert page.locator(".lg-note .lg-body").is_visible()


def test_the_theme_follows_the_system_and_the_button(visit):
    def look(page):
        return page.locator("html").evaluate(BACKGROUND), pixel(page, ".segment canvas", 0.5, 0.5)

    light, dark = visit(small(), color_scheme="light"), visit(small(), color_scheme="dark")
    assert min(look(light)[1]) > 200 > 100 > max(look(dark)[1])
    assert look(light)[0] != look(dark)[0]
    light.click("#theme")
    assert look(light) == look(dark)
    assert pixel(light, "#ranks canvas", 0.85, 0.3) == pixel(dark, "#ranks canvas", 0.85, 0.3) != [0, 0, 0]


def test_names_stay_text_and_within_a_narrow_window(visit):
    plain, page = visit(renamed(small(), "harmless")), visit(renamed(small(), AWKWARD))
    elements = ":not(.lg-line code > span)"  # the source line has more tokens to colour
    assert page.locator(elements).count() == plain.locator(elements).count()
    for part in ("h1", ".lg-path", ".lg-source", ".legend", ".shares", ".account", "#segments .key", "footer"):
        assert AWKWARD in page.locator(part).first.inner_text()
    page.set_viewport_size({"width": 380, "height": 800})
    page.locator("#timeline .plot").screenshot()  # waits until the layout is still
    assert page.locator("#timeline canvas").bounding_box()["width"] < 380
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_a_large_job_leads_to_the_failing_rank(visit):
    html = render_page(large(points=200))
    assert len(html) < 10_000_000
    page = visit(html)
    assert page.input_value("#timeline select") == page.input_value("#segments select") == "rank 700, cuda:0"
    assert page.inner_text("#ranks .readout").startswith("rank 700, cuda:0: 70.")
    assert "of 5,000" in page.inner_text("#segments .readout")
    shown = page.locator(".lg-card:not([hidden])")
    assert shown.count() == 20
    page.fill("#filter input", "PART_399.py")
    assert (shown.count(), page.inner_text("#filter output")) == (1, "1 of 400 findings")
    page.fill("#filter input", "")
    page.click("#rest")
    assert shown.count() == 400


def test_empty_and_degenerate_exhibits_still_draw(visit):
    exhibits = Exhibits(
        (
            Timeline("cuda:0", "second", (1.5,), (Band("one point", (4096,)),)),
            Timeline("cuda:1", "event", (2, float("nan"), 1, 1), (Band("ragged", (0, -5)),)),
            Timeline("cuda:2", "step", (), ()),
        ),
        (SegmentMap("cuda:0", 0, ()), SegmentMap("cuda:0", 0, (Span(0, True),))),
        ranks=(RankTotal(0, "cuda:0", 0, 0), RankTotal(9, "cuda:0", 0, 0)),
    )
    page = visit(Report(account={"cpu": Account(0, 0)}, processes=(Process(),), exhibits=exhibits))
    assert page.inner_text("#timeline .readout") == "second 1.5: 4.0 KiB, the peak"
    for index in (0, 1):
        page.select_option("#timeline select", index=index)
        for target in ("#timeline .plot", ".map", "#ranks .plot"):
            page.focus(target)
            press(page, "+", "End", "ArrowUp", "ArrowRight", "-", "0")
    assert page.inner_text("#ranks .readout") == "rank 9, cuda:0: 0 B allocated, 0 B reserved"


def test_an_inconclusive_page_says_why_at_the_top(visit):
    page = visit(Report(limits=(Limit("other", "No native stacks."), Limit("short", "Record more steps.", True))))
    assert " ".join(page.inner_text("#findings").split()) == "INCONCLUSIVE Too little evidence Limit Record more steps."
    assert "No native stacks." in page.inner_text("#limits")


def test_on_a_failing_page_limits_follow_the_findings(visit):
    page = visit(Report((CYCLE,), limits=(Limit("short", "Record more steps.", True),)))
    assert (page.locator("#findings .lg-limit").count(), page.locator("#limits .lg-limit").count()) == (0, 1)


def test_the_last_event_is_visible(visit):
    line = Timeline("cuda:0", "event", (0, 1, 2), (Band("job/train.py:31", (0, 0, 4096)),))
    page = visit(Report((GROWTH,), exhibits=Exhibits((line,))))
    canvas, area = (page.locator(f"#timeline {name}").bounding_box() for name in ("canvas", ".u-over"))
    assert is_red(pixel(page, "#timeline canvas", (area["x"] + area["width"] - 2 - canvas["x"]) / canvas["width"], 0.5))


def test_without_scripts_the_findings_and_the_account_remain(visit):
    page = visit(small(), java_script_enabled=False)
    assert page.locator(".lg-path").first.is_visible()
    assert page.locator("#account .bar").is_visible()
    assert not page.locator("#timeline .panel").is_visible()


def test_the_fragment_styles_only_itself_and_follows_a_dark_notebook(visit):
    fragment = render_fragment(renamed(small(), AWKWARD))
    page = visit(f'<!doctype html><body data-jp-theme-light="true">{fragment}')
    assert page.locator("script, img, canvas").count() == 0
    assert page.locator(".lg-card").count() == 3
    selectors = page.evaluate("""() => [...document.styleSheets[0].cssRules]
        .flatMap(rule => rule.selectorText ?? [...rule.cssRules].map(inner => inner.selectorText))
        .map(selector => selector.replace(/:is\\(.*?\\)/g, "")).flatMap(selector => selector.split(","))""")
    assert len(selectors) > 50
    assert [selector for selector in selectors if not selector.strip().startswith(".letgo")] == []
    light = page.locator(".letgo").evaluate(BACKGROUND)
    page.evaluate("document.body.dataset.jpThemeLight = 'false'")
    assert page.locator(".letgo").evaluate(BACKGROUND) != light
