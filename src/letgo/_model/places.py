"""File names as people read them, and whose code a file is."""

import os
import re

from letgo._model.files import working_folder

OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_STANDARD = re.compile(r".*/lib(?:64)?/python3\.\d+t?/")


def short_path(file: str) -> str:
    """Drop the install prefix or the working directory."""
    if match := _INSTALLED.match(file) or _STANDARD.match(file):
        return file[match.end() :]
    folder = working_folder()
    return file.removeprefix(folder.rstrip("/") + "/") if folder else file


def library_of(file: str) -> str:
    """The installed package that a file is in, "python" for the standard library, or "" for the user's own."""
    if file.startswith(OWN_FOLDER):  # an editable install is in no site-packages
        return "letgo"
    if match := _INSTALLED.match(file):
        return file[match.end() :].split("/")[0].removesuffix(".py")
    return "python" if _STANDARD.match(file) or file.startswith("<frozen ") else ""
