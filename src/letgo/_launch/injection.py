"""Puts the CUDA ledger into programs of any language, and reads what it wrote."""

import contextlib
import os

from letgo._capture.backends.ledger.library import FOUND_CUPTI, INJECTION, cupti_candidates, is_ledger, library_path
from letgo._capture.backends.ledger.symbols import with_symbols
from letgo._formats.ledger import SUFFIX, read_ledger, write_ledger
from letgo._model.errors import InputError
from letgo._model.report import Limit, Report
from letgo._pipeline.ledgers import analyze_ledger


def injection_environment(folder: str | os.PathLike[str]) -> dict[str, str]:
    """Variables to add to a command's environment: each process that uses CUDA then keeps a file in `folder`.

    A Python child that calls `start_ledger` keeps its ledger in its captures instead. Where nothing can be added,
    `injection_limits` says why.
    """
    path = library_path()
    if path is None or injection_limits():
        return {}
    found = cupti_candidates(for_any_program=True)
    return {INJECTION: path, "LETGO_LEDGER_FOLDER": os.path.abspath(folder), FOUND_CUPTI: found}


def injection_limits() -> tuple[Limit, ...]:
    taken = os.environ.get(INJECTION, "")
    if library_path() is None:
        cause = "it is built only on Linux"
    elif os.environ.get("LETGO_LEDGER") == "0":
        cause = "LETGO_LEDGER is 0"
    elif taken and not is_ledger(taken):
        cause = f"{INJECTION} already names {os.path.basename(taken)}"
    else:
        return ()
    return (Limit("not_injected", f"Programs that are not Python were not watched by the CUDA ledger: {cause}."),)


def name_ledgers(folder: str | os.PathLike[str]) -> None:
    """Write function names into the folder's ledgers while the programs are at hand, so they read anywhere."""
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            if name.endswith(SUFFIX):
                path = os.path.join(folder, name)
                with contextlib.suppress(InputError, OSError):  # reading it for the report will say what is wrong
                    _name_ledger(path)


def _name_ledger(path: str) -> None:
    version = _version_of(path)
    named = with_symbols(read_ledger(path), lines=True)
    if _version_of(path) == version:  # a daemon may have outlived the command, and written more
        write_ledger(named, path)


def _version_of(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_mtime_ns


def ledger_report(path: str | os.PathLike[str]) -> Report:
    """Raises ForeignFileError if the file is of another kind."""
    return analyze_ledger(with_symbols(read_ledger(path), lines=True))
