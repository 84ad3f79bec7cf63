"""A report in the format that was asked for."""

import json

from letgo._model.report import Report
from letgo._render.json import report_to_dict
from letgo._render.text import render_text

_SUFFIXES = {".sarif": "sarif", ".sarif.json": "sarif", ".json": "json", ".html": "html", ".htm": "html"}


def format_of(file: str) -> str:
    return next((name for suffix, name in _SUFFIXES.items() if file.lower().endswith(suffix)), "text")


def render(report: Report, format_name: str, colour: bool = False) -> str:
    if format_name == "json":
        return json.dumps(report_to_dict(report), indent=2)
    if format_name == "sarif":
        from letgo._render.sarif import report_to_sarif

        return json.dumps(report_to_sarif(report), indent=2)
    if format_name == "html":
        from letgo._render.html import render_page

        return render_page(report)
    return render_text(report, colour)
