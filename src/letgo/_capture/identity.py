"""Which process this is, and what it runs."""

import os
import sys
from collections.abc import Iterator
from typing import Any

from letgo._capture.handlers import suppress_own
from letgo._capture.labels import loaded
from letgo._catalogue.known_leaks import KNOWN_LEAKS
from letgo._model.report import Process
from letgo._model.version import __version__

Place = tuple[int, int]  # rank and world size; the size is 0 where it is unknown

DISTRIBUTED = "torch.distributed.distributed_c10d"
# Launchers' names for a place: torchrun and Ray Train, Open MPI, MPICH. Each may be started by a later one, or by
# Slurm, and passes that one's variables on.
_LAUNCHERS = (("RANK", "WORLD_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE"))
_MODULES = dict.fromkeys(("torch", "numpy", "cupy", "jax", *(leak.module for leak in KNOWN_LEAKS)))

_group_place: Place | None = None  # in the latest default process group, which may be gone
_following = False


def this_process() -> Process:
    versions = {"letgo": __version__, "python": ".".join(map(str, sys.version_info[:3]))}
    for name in _MODULES:
        version = loaded(name).get("__version__")
        if issubclass(type(version), str):
            versions[name] = str.__str__(version)
    (rank, world_size), *outer = dict.fromkeys(_places()) or [(0, 0)]
    local_size = _number("LOCAL_WORLD_SIZE") or 0
    return Process(rank, os.uname().nodename, os.getpid(), versions, world_size, tuple(outer), local_size)


def follow_process_groups(distributed: Any) -> None:
    """Note the rank as soon as there is one, since the group may be destroyed before the next capture."""
    global _following
    if update := vars(distributed).get("_update_default_pg"):

        def update_and_note(*args: Any, **kwargs: Any) -> Any:
            result = update(*args, **kwargs)
            _note_group()
            return result

        distributed._update_default_pg, _following = update_and_note, True
        _note_group()


def _note_group() -> None:
    global _group_place
    distributed = loaded(DISTRIBUTED)
    with suppress_own(Exception):  # the module or the group is being made or destroyed
        if distributed["is_initialized"]():
            _group_place = int(distributed["get_rank"]()), int(distributed["get_world_size"]())


def _places() -> Iterator[Place]:
    """The innermost first."""
    if not _following:
        _note_group()
    if _group_place:
        yield _group_place
    for rank_name, size_name in _LAUNCHERS:
        if (rank := _number(rank_name)) is not None:
            yield rank, _number(size_name) or 0
    if (rank := _number("SLURM_PROCID")) is not None:
        size = _number("SLURM_STEP_NUM_TASKS")
        # A batch script or an interactive shell is task 0, but runs alone, however many tasks were allotted.
        alone = rank == 0 and (size is None or _number("SLURM_PTY_PORT") is not None)
        yield rank, 1 if alone else size or _number("SLURM_NTASKS") or 0


def _number(variable: str) -> int | None:
    """From the program's environment, which it may have changed. No method of its own mapping is run."""
    environ = loaded("os").get("environ")
    if type(environ) is loaded("os").get("_Environ"):
        text = vars(environ)["_data"].get(variable.encode(), b"").decode(errors="replace")
    else:
        text = dict.get(environ, variable) if type(environ) is dict else None
    return int(text) if type(text) is str and text.isdecimal() and len(text) < 10 else None
