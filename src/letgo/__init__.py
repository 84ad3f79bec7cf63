"""letgo finds what keeps GPU and tensor memory alive, and the line that lets it go.

PYTEST_DONT_REWRITE: without this, pytest warns in a process that imported letgo before it.
"""

import sys

__all__ = [
    "Capture",
    "Report",
    "analyze",
    "capture",
    "check",
    "guard",
    "load",
    "peak",
    "save",
    "scope",
    "setup_worker",
    "step",
    "watch",
    "why",
]

if "t" in getattr(sys, "abiflags", ""):
    raise ImportError("letgo does not run on free-threaded Python: it needs the GIL to hold the heap still")

TYPE_CHECKING = False  # importing `typing` would take longer than all the rest
if TYPE_CHECKING:
    from letgo._api import analyze, capture, check, guard, load, peak, save, scope, setup_worker, watch, why
    from letgo._model.capture import Capture
    from letgo._model.version import __version__ as __version__
    from letgo._report import Report
    from letgo._session.marks import step
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            from letgo._model.version import __version__

            return __version__
        if name not in __all__:
            raise AttributeError(f"module 'letgo' has no attribute {name!r}")
        if name == "step":  # it stays in programs that are not watched
            from letgo._session.marks import step

            return globals().setdefault(name, step)
        from letgo import _api

        globals().update({each: getattr(_api, each) for each in __all__ if each != "step"})
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


def load_ipython_extension(shell: object) -> None:
    from letgo.integrations.ipython import add_magic

    add_magic(shell)


del TYPE_CHECKING, sys
