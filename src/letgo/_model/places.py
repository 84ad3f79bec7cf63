"""File names as people read them, and whose code a file is."""

import os
import re

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_STANDARD = re.compile(r".*/lib(?:64)?/python3\.\d+t?/")


def short_path(file: str) -> str:
    """Drop the install prefix or the working directory."""
    if match := _INSTALLED.match(file) or _STANDARD.match(file):
        return file[match.end() :]
    try:
        return file.removeprefix(os.getcwd().rstrip(os.sep) + os.sep)
    except OSError:
        return file


def library_of(file: str) -> str:
    """The installed package that a file is in, "python" for the standard library, or "" for the user's own."""
    if match := _INSTALLED.match(file):
        return file[match.end() :].split("/")[0].removesuffix(".py")
    return "python" if _STANDARD.match(file) or file.startswith("<frozen ") else ""
