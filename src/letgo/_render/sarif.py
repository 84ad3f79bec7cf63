"""SARIF 2.1.0, which code scanning services show on a pull request's lines."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from letgo._model.places import library_of
from letgo._model.report import Culprit, Finding, Kind, Report
from letgo._model.version import __version__

_KINDS: Mapping[Kind, str] = {
    "cycle": "A reference cycle holds memory until the collector runs",
    "growth": "A holder keeps more memory at each step",
    "unknown_holder": "Memory grows, and no Python object holds it",
    "retained": "Memory is kept, and does not grow without end",
    "late_free": "Memory is freed later than it could be",
    "oom": "A request for memory failed",
    "fragmentation": "Reserved memory is free, but in pieces",
    "graph_pool": "A CUDA graph's pool holds memory",
    "peak": "The peak of memory could be lower",
}


def report_to_sarif(report: Report) -> dict[str, Any]:
    notices = [
        {"level": "warning" if limit.inconclusive else "note", "message": _message(limit.message)}
        for limit in report.limits
    ]
    invocation = {"executionSuccessful": report.verdict != "inconclusive", "toolExecutionNotifications": notices}
    rules = [(kind, kind, summary) for kind, summary in _KINDS.items()]
    return sarif_log(rules, map(_finding_to_result, report.findings), invocations=[invocation])


def sarif_log(rules: Iterable[tuple[str, str, str]], results: Iterable[dict[str, Any]], **run: Any) -> dict[str, Any]:
    """Each rule is an id, a name and a summary."""
    driver = {
        "name": "letgo",
        "version": __version__,
        "rules": [{"id": code, "name": name, "shortDescription": {"text": text}} for code, name, text in rules],
    }
    return {"version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": list(results), **run}]}


def sarif_result(rule: str, level: str, text: str, file: str, line: int) -> dict[str, Any]:
    return {"ruleId": rule, "level": level, "message": _message(text), "locations": [_location(file, line)]}


def _finding_to_result(finding: Finding) -> dict[str, Any]:
    # Only a line of the checkout can be annotated. A service refuses a result with no place, so the folder stands in.
    in_files = [culprit for culprit in finding.culprits if not culprit.file.startswith("<")]
    first, *others = sorted(in_files, key=_is_foreign) or [Culprit(os.curdir, 1, "", "inferred")]
    text = "\n".join([finding.summary, *finding.details, *([f"Fix: {finding.fix}"] if finding.fix else [])])
    return sarif_result(finding.kind, finding.severity, text, first.file, first.line) | {
        "relatedLocations": [{"id": at} | _location(other.file, other.line) for at, other in enumerate(others, 1)],
        "partialFingerprints": {"letgo/v1": finding.fingerprint},
    }


def _is_foreign(culprit: Culprit) -> bool:
    return bool(library_of(culprit.file)) or _uri(culprit.file).startswith("file:")


def _message(text: str) -> dict[str, str]:
    return {"text": text.replace("](", "\\](")}  # `handlers[0](1)` would be a link


def _location(file: str, line: int) -> dict[str, Any]:
    return {"physicalLocation": {"artifactLocation": {"uri": _uri(file)}, "region": {"startLine": max(line, 1)}}}


def _uri(file: str) -> str:
    """Relative where it can be, since code scanning services match paths against the checkout."""
    path = Path(os.path.abspath(file))
    if path.is_relative_to(Path.cwd()):
        return quote(os.fsencode(path.relative_to(Path.cwd()).as_posix()))
    return path.as_uri()
