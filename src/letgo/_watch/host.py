"""What the operating system says that this process holds."""

import os


def resident_memory() -> dict[str, int]:
    """By device, where the system tells it. It stands in for malloc's totals under jemalloc or tcmalloc."""
    try:
        with open("/proc/self/statm", "rb") as file:
            _, resident, shared = file.read().split()[:3]
    except OSError:
        return {}
    return {"cpu": (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")}
