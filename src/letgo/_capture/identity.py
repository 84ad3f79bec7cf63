"""Which process this is, and what it runs."""

import os
import sys

from letgo._capture.labels import loaded
from letgo._catalogue.known_leaks import KNOWN_LEAKS
from letgo._model.report import Process
from letgo._model.version import __version__

# Launchers' names for (rank, world size): torchrun and Ray Train, Slurm, Open MPI, MPICH.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)
_MODULES = dict.fromkeys(("torch", "numpy", "cupy", "jax", *(leak.module for leak in KNOWN_LEAKS)))


def this_process() -> Process:
    versions = {"letgo": __version__, "python": ".".join(map(str, sys.version_info[:3]))}
    for name in _MODULES:
        version = loaded(name).get("__version__")
        if issubclass(type(version), str):
            versions[name] = str.__str__(version)
    rank, world_size = _place_in_job()
    return Process(rank=rank, host=os.uname().nodename, pid=os.getpid(), versions=versions, world_size=world_size)


def _place_in_job() -> tuple[int, int]:
    distributed = loaded("torch.distributed.distributed_c10d")
    if "get_world_size" in distributed and "GroupMember" in distributed:
        try:
            if distributed["is_initialized"]():
                return int(distributed["get_rank"]()), int(distributed["get_world_size"]())
        except (RuntimeError, ValueError, KeyError):
            pass  # the group is being made or destroyed
    for names in _LAUNCHERS:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal():
            return int(rank), int(size) if size.isdecimal() else 0
    return 0, 0
