"""The leaks that this run of pytest lets pass, and those that it is to add to the baseline."""

from collections.abc import Iterable
from pathlib import Path

import pytest

from letgo._model.errors import InputError
from letgo._model.places import short_path
from letgo._model.report import Finding, Report
from letgo._model.suppression import Suppressions
from letgo._observe.verdict import suppress
from letgo._plugin.baseline import read_baseline
from letgo._render.text import render_text


class Known:
    def __init__(self, config: pytest.Config) -> None:
        self.file = _baseline_file(config)
        self.updating: bool = config.option.letgo_update_baseline
        self.added: dict[str, str] = {}  # fingerprint → remark
        if self.updating and self.file is None:
            raise InputError("--letgo-update-baseline needs --letgo-baseline=FILE, or letgo_baseline in the settings")
        if self.updating and self.file and not self.file.parent.is_dir():
            raise InputError(f"no such folder for the baseline: {self.file.parent}")
        absent = self.file is None or (self.updating and not self.file.exists())
        self.fingerprints = frozenset() if absent or self.file is None else read_baseline(self.file)

    def add(self, finding: Finding, test: str, fingerprints: Iterable[str]) -> None:
        for name in fingerprints:
            self.added.setdefault(name, f"{test}: {finding.summary}")

    def judge(self, report: Report, test: str) -> None:
        """Fail the test, with the text report, unless its leaks are all known."""
        for finding in report.findings if self.updating else ():
            if finding.severity == "error":
                self.add(finding, test, [finding.fingerprint])
        known = Suppressions(self.fingerprints | set(self.added), source=short_path(str(self.file)))
        report = suppress(report, known)
        if report.verdict != "pass":
            pytest.fail(render_text(report), pytrace=False)


_KNOWN = pytest.StashKey[Known]()


def known_to(config: pytest.Config) -> Known:
    if _KNOWN not in config.stash:
        config.stash[_KNOWN] = Known(config)
    return config.stash[_KNOWN]


def _baseline_file(config: pytest.Config) -> Path | None:
    if named := config.option.letgo_baseline:
        return config.invocation_params.dir / Path(named).expanduser()
    if named := config.getini("letgo_baseline").strip().strip("\"'"):
        return Path(config.inipath.parent if config.inipath else config.rootpath, named)
    return None
