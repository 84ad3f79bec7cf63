"""What the operating system says that this process holds."""

import os

from letgo._model.files import read_file


def resident_memory() -> dict[str, int]:
    """By device, where the system tells it. It stands in for malloc's totals under jemalloc or tcmalloc."""
    try:
        _, resident, shared = read_file("/proc/self/statm").split()[:3]
    except OSError:
        return {}
    return {"cpu": (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")}
