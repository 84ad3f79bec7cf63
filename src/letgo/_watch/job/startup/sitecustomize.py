"""Starts letgo in a Python process under `run` or `exec`, which put this folder on PYTHONPATH.

Any Python may run this, of any version and with or without letgo installed. It leaves sys.path as it would have been.
"""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(HERE)))


def _import_letgo() -> bool:
    """The supervisor's own copy if it was built for this Python, and otherwise this Python's."""
    from importlib import machinery, util

    if "letgo" in sys.modules:
        return True
    if not os.path.isfile(os.path.join(PACKAGE, "_capture", "_heap" + machinery.EXTENSION_SUFFIXES[0])):
        return util.find_spec("letgo") is not None
    spec = util.spec_from_file_location("letgo", os.path.join(PACKAGE, "__init__.py"))
    assert spec and spec.loader
    sys.modules["letgo"] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["letgo"])
    return True


def _unshadow(before: "set[str]") -> None:
    """A program may have a queue.py or a token.py of its own, which letgo's imports must not displace."""
    script = sys.argv[0] if sys.argv else ""
    folder = os.getcwd() if script in ("", "-", "-c", "-m") else os.path.realpath(script)
    own = {
        name.removesuffix(".py") for name in os.listdir(folder if os.path.isdir(folder) else os.path.dirname(folder))
    }
    for name in set(sys.modules) - before:
        top = name.partition(".")[0]
        if top in own and top != "letgo" and top not in sys.builtin_module_names:
            del sys.modules[name]


def _start() -> None:
    before = set(sys.modules)
    try:
        if _import_letgo():
            from letgo._watch.job.lifetime import watch_as_inherited

            watch_as_inherited()
    except Exception as error:
        if sys.stderr:
            sys.stderr.write(f"letgo: cannot watch this process of {sys.executable}: {error!r}\n")
    try:  # noqa: SIM105 (contextlib may not be imported yet)
        _unshadow(before)
    except OSError:
        pass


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
