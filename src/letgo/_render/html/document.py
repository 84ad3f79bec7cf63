"""Fills the templates, and puts styles, scripts and data inside the page."""

import base64
import functools
import hashlib
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from letgo._model.report import Report
from letgo._model.units import format_bytes
from letgo._model.version import __version__
from letgo._render.html.bars import MAX_ACCOUNTS, account_bars, breakdown_bars
from letgo._render.html.cards import cards_of
from letgo._render.html.peaks import HEIGHT, WIDTH, peak_panels
from letgo._render.html.phrases import MAX_SENTENCE, clip, counted, prose
from letgo._render.html.ranks import rank_charts, setups_of
from letgo._render.html.segments import segment_charts
from letgo._render.html.selection import Selection
from letgo._render.html.timelines import timeline_charts
from letgo._render.peak_text import main_peak

MAX_FINDINGS, MAX_NOTEBOOK_FINDINGS, MAX_LIMITS = 500, 20, 100
_SCRIPTS = ("common", "findings", "plot", "timeline", "segments", "ranks", "start")


def render_page(report: Report) -> str:
    """The whole report as one document that loads nothing."""
    selection = Selection(report)
    charts = {
        "timeline": timeline_charts(report, selection),
        "segments": segment_charts(report, selection),
        "ranks": rank_charts(report),
    }
    accounts = account_bars(report)
    breakdowns, omitted_breakdowns = breakdown_bars(report, selection)
    licence = f"/*! uPlot\n\n{_asset('vendor/uplot/LICENSE')}*/"
    own = "".join(_asset(f"static/{name}.js") for name in _SCRIPTS)
    script = f'{licence}\n{_asset("vendor/uplot/uPlot.iife.min.js")}\n(() => {{\n"use strict";\n{own}}})();\n'
    styles = ("vendor/uplot/uPlot.min.css", "static/findings.css", "static/page.css")
    return _fill(
        "page.html",
        **_answer(report, MAX_FINDINGS),
        charts=charts,
        accounts=accounts[:MAX_ACCOUNTS],
        omitted_accounts=len(accounts[MAX_ACCOUNTS:]),
        breakdowns=breakdowns,
        omitted_breakdowns=omitted_breakdowns,
        setups=setups_of(report),
        style=Markup("\n".join(map(_asset, styles))),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
    )


def render_fragment(report: Report) -> str:
    """The verdict and the findings, for a notebook: no script, and no style that reaches outside them."""
    style = Markup(_asset("static/findings.css"))
    return _fill("fragment.html", **_answer(report, MAX_NOTEBOOK_FINDINGS), judged=not report.answers, style=style)


def _answer(report: Report, limit: int) -> dict[str, Any]:
    errors = sum(finding.severity == "error" for finding in report.findings)
    headlines = {"fail": counted(errors, "problem"), "pass": "No leak", "inconclusive": "Too little evidence"}
    if report.about_peak and report.peaks:
        headlines["pass"] = f"A peak of {format_bytes(main_peak(report).size)}"
    limits = sorted(report.limits, key=lambda item: not item.inconclusive)
    return {
        "verdict": report.verdict,
        "headline": headlines[report.verdict],
        "subject": report.subject,
        "peaks": peak_panels(report),
        "cards": cards_of(report, limit),
        "omitted_findings": report.findings[limit:],
        "limits": limits[:MAX_LIMITS],
        "omitted_limits": len(limits[MAX_LIMITS:]),
    }


def _fill(template: str, **values: Any) -> str:
    # ASCII survives a redirected stdout of any encoding.
    return _environment().get_template(template).render(values).encode("ascii", "xmlcharrefreplace").decode()


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: _asset(f"templates/{name}")),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(bytes=format_bytes, clip=clip, counted=counted, prose=prose)
    environment.globals.update(width=WIDTH, height=HEIGHT)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def _shown(value: object) -> object:
    """Every value passes through here, so no template can forget to bound a name or spell out its controls."""
    return clip(value, MAX_SENTENCE) if isinstance(value, str) and not isinstance(value, Markup) else value


@functools.cache
def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
