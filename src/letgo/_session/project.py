"""The settings of the project that letgo is run in."""

from pathlib import Path

from letgo._formats.suppressions import read_suppressions
from letgo._model.files import working_folder
from letgo._model.suppression import Suppressions


def project_suppressions() -> Suppressions:
    folder = working_folder()
    return read_suppressions(Path(folder)) if folder else Suppressions()
