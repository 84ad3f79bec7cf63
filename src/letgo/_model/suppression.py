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
        return bool(self.matching(finding))

    def matching(self, finding: Finding) -> list[str]:
        """The entries that apply to the finding."""
        found = [finding.fingerprint] if finding.fingerprint in self.fingerprints else []
        for entry in self.files if finding.culprits else ():
            file = f"/{os.path.normpath(finding.culprits[0].file)}"
            pattern = os.path.normpath(entry.replace("\\", "/")).lstrip("/")
            if fnmatchcase(file, f"*/{pattern}") or fnmatchcase(file, f"*/{pattern}/*"):
                found.append(entry)
        return found
