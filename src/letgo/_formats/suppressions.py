"""Reads `suppress` from `[tool.letgo]`."""

import re
from pathlib import Path

from letgo._formats.settings import read_settings
from letgo._model.errors import InputError
from letgo._model.places import short_path
from letgo._model.suppression import Suppressions

_FINGERPRINT = re.compile(r"\d+:[0-9a-f]+")
_KEYS = ("suppress", "lint")


def read_suppressions(start: Path) -> Suppressions:
    file, settings = read_settings(start, only_own=True)
    if unknown := [key for key in settings if key not in _KEYS]:
        raise InputError(f"{file}: [tool.letgo] has no setting {unknown[0]!r}; it takes {' and '.join(_KEYS)}")
    entries = settings.get("suppress", [])
    entries = [entries] if isinstance(entries, str) else entries
    if not isinstance(entries, list) or not all(isinstance(entry, str) and entry.strip() for entry in entries):
        raise InputError(f'{file}: tool.letgo.suppress must be a list of fingerprints and files, like ["vendor/*.py"]')
    entries = [entry.strip() for entry in entries]
    fingerprints = frozenset(entry.lower() for entry in entries if _FINGERPRINT.fullmatch(entry.lower()))
    files = tuple(entry for entry in entries if entry.lower() not in fingerprints)
    return Suppressions(fingerprints, files, short_path(str(file or "")))
