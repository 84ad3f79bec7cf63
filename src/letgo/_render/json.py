"""The JSON report. Fields and enum values are only ever added."""

from typing import Any

from letgo._model.report import Finding, Report

FORMAT = 1


def report_to_dict(report: Report) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "verdict": report.verdict,
        "findings": [finding_to_dict(finding) for finding in report.findings],
        "account": {
            device: {"allocated": account.allocated, "reserved": account.reserved, "lines": dict(account.lines)}
            for device, account in report.account.items()
        },
        "processes": [
            {"rank": process.rank, "host": process.host, "versions": dict(process.versions)}
            for process in report.processes
        ],
        "limits": [{"code": limit.code, "message": limit.message} for limit in report.limits],
    }


def finding_to_dict(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "device": finding.device,
        "summary": finding.summary,
        "details": list(finding.details),
        "bytes_held": finding.bytes_held,
        "bytes_per_call": finding.bytes_per_call,
        "bytes_freed_by_cut": finding.bytes_freed_by_cut,
        "freed_by_gc": finding.freed_by_gc,
        "cause": finding.cause or None,
        "culprits": [
            {"file": culprit.file, "line": culprit.line, "function": culprit.function, "evidence": culprit.evidence}
            for culprit in finding.culprits
        ],
        "path": [{"holder": hop.holder, "edge": hop.edge, "cut": hop.cut} for hop in finding.path],
        "fix": finding.fix,
        "ranks": list(finding.ranks),
        "fingerprint": finding.fingerprint,
    }
