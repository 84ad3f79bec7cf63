"""Starts letgo in a Python process under `run` or `exec`, which put this folder on PYTHONPATH, or LETGO_WATCH.

Any Python may run this, of any version and with or without letgo installed. It leaves sys.path as it would have been.
"""

import _imp
import os
import sys
from _frozen_importlib_external import SourceFileLoader

HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGE = os.path.dirname(os.path.dirname(HERE))
_PRIVATE_IMPORTS = "letgo._launch.private_imports"


def _find_letgo() -> "str | None":
    """The folder of the supervisor's own copy if it was built for this Python, and otherwise of this Python's."""
    if os.path.isfile(os.path.join(PACKAGE, "_capture", "_heap" + _imp.extension_suffixes()[0])):
        return PACKAGE
    specs = (finder.find_spec("letgo", None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    spec = next(filter(None, specs), None)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def _start() -> None:
    try:
        package = _find_letgo()
        if package:
            # Run, not imported: nothing of letgo's may enter the program's sys.modules.
            name, path = _PRIVATE_IMPORTS, os.path.join(package, "_launch", "private_imports.py")
            code, namespace = SourceFileLoader(name, path).get_code(name), {"__name__": name}
            assert code
            exec(code, namespace)
            namespace["start_watching"](package)  # type: ignore[operator]
    except Exception as error:
        if sys.stderr:
            sys.stderr.write(f"letgo: cannot watch this process of {sys.executable}: {error!r}\n")


def start_by_variable() -> None:
    """From letgo-watch.pth, which a virtual environment runs twice."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "letgo"]:
        del sys.modules[name]
    is_started = any(type(finder).__module__ == _PRIVATE_IMPORTS for finder in sys.meta_path)
    if not is_started and not _is_own_command():
        _start()


def _is_own_command() -> bool:
    words = [word for word in sys.orig_argv[1:] if not word.startswith("-")]
    return bool(words) and (os.path.basename(words[0]) == "letgo" or words[0].startswith("letgo._"))


def _hand_over() -> None:
    """To the environment's own sitecustomize, if it has one."""
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    sys.path_importer_cache.pop(HERE, None)
    try:
        _hand_over()
    finally:
        _start()
