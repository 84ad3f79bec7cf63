"""The settings of the project that letgo is run in."""

from pathlib import Path

from letgo._formats.suppressions import read_suppressions
from letgo._model.suppression import Suppressions


def project_suppressions() -> Suppressions:
    try:
        folder = Path.cwd()
    except OSError:  # it has been deleted
        return Suppressions()
    return read_suppressions(folder)
