"""Keeps the command's imports and the program's modules apart, where both have a queue.py or a token.py."""

import sys
from _frozen_importlib_external import PathFinder

from letgo._launch.private_imports import standard_path

_preloaded = frozenset(sys.modules)
_prefix: list[str] = []


def prefer_standard_library() -> None:
    """PYTHONPATH and the working directory are meant for the program, and must not answer letgo's imports."""
    _prefix[:] = standard_path()
    sys.path[:0] = _prefix
    _forget_namesakes()


def prefer_program() -> None:
    """Give the program the path that `python` would have given it."""
    while _prefix:
        sys.path.remove(_prefix.pop())
    _forget_namesakes()


def _forget_namesakes() -> None:
    """Drop the modules for whose names the path now has another file. Whoever imported them keeps them."""
    namesakes = set(filter(_hides_another, sys.stdlib_module_names - _preloaded))
    for name in [name for name in sys.modules if name.partition(".")[0] in namesakes]:
        del sys.modules[name]


def _hides_another(name: str) -> bool:
    loaded = getattr(sys.modules.get(name), "__spec__", None)
    found = PathFinder.find_spec(name) if loaded and loaded.has_location else None
    return bool(loaded and found and found.origin != loaded.origin)
