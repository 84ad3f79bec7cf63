"""The findings that a project has chosen to live with."""

import os
from dataclasses import dataclass
from fnmatch import fnmatchcase

from letgo._model.report import Finding


@dataclass(frozen=True)
class Suppressions:
    fingerprints: frozenset[str] = frozenset()
    files: tuple[str, ...] = ()  # glob patterns, matched against the end of the first culprit's path
    source: str = ""

    def covers(self, finding: Finding) -> bool:
        if finding.fingerprint in self.fingerprints:
            return True
        file = f"/{os.path.normpath(finding.culprits[0].file)}" if finding.culprits else ""
        patterns = (os.path.normpath(pattern.replace("\\", "/")).lstrip("/") for pattern in self.files)
        return bool(file) and any(fnmatchcase(file, f"*/{p}") or fnmatchcase(file, f"*/{p}/*") for p in patterns)
