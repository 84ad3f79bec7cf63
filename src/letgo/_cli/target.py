"""Loads the function that FILE_OR_MODULE:FUNCTION names, as `python` would load its file or module."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from types import ModuleType

from letgo._cli.shadowing import prefer_program
from letgo._formats.target import parse_target
from letgo._model.errors import InputError
from letgo._session.check import refuse_uncallable

EXPECTED = "expected FILE:FUNCTION or MODULE:FUNCTION"


class ProgramError(Exception):
    """The user's code raised the exception that is this one's cause."""


def load_function(text: str, folder: str) -> Callable[[], object]:
    """A relative path starts at `folder`."""
    source, name = parse_target(text, EXPECTED)
    path = os.path.abspath(os.path.join(folder, os.path.expanduser(source)))
    found: object = _load_file(source, path) if _is_path(source, path) else _load_module(source)
    for part in name.split("."):
        try:
            found = getattr(found, part)
        except AttributeError:
            raise InputError(f"{source} has no function {name}") from None
    refuse_uncallable(found, f"{source}:{name}")
    return found  # type: ignore[return-value]


def _is_path(source: str, path: str) -> bool:
    return source.endswith(".py") or os.path.isfile(path) or not all(map(str.isidentifier, source.split(".")))


def _load_file(source: str, path: str) -> ModuleType:
    if not os.path.isfile(path):
        raise InputError(
            f"{source} is a folder, not a Python file" if os.path.isdir(path) else f"no such file: {source}"
        )
    if not os.access(path, os.R_OK):
        raise InputError(f"cannot read {source}: permission denied")
    for module in list(sys.modules.values()):  # the control is often in the same file
        if type(module) is ModuleType and vars(module).get("__file__") == path:
            return module
    folder, name = os.path.dirname(path), os.path.splitext(os.path.basename(path))[0]
    sys.path.insert(0, folder)
    prefer_program()
    sys.argv[:] = [source]
    # A file in a package is imported as part of it, so that its relative imports work.
    parts = [] if name == "__init__" else [name]
    while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder).isidentifier():
        folder, package = os.path.split(folder)
        parts.insert(0, package)
    if parts != [name] and parts and parts[0] not in sys.modules and name.isidentifier() and path.endswith(".py"):
        sys.path[0] = folder
        sys.path.append(os.path.dirname(path))
        return _load_module(".".join(parts))
    name = name if name not in sys.modules and "." not in name else "__letgo_target__"
    loader = importlib.machinery.SourceFileLoader(name, path)
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise ProgramError(f"importing {source}") from error
    return module


def _load_module(name: str) -> ModuleType:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    prefer_program()
    sys.argv[1:] = []
    try:
        return importlib.import_module(name)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(f"no such file or module: {name}") from None
        raise ProgramError(f"importing {name}") from error
