"""What a record of lifetimes could not see, in words."""

import signal

from letgo._model.report import Limit
from letgo._model.units import format_bytes

NO_TENSORS = Limit("no_tensors", "No PyTorch tensor was allocated, and `peak` sees only those.", inconclusive=True)
NESTED = Limit("nested_peak", "Another `peak` is recording this process, and its report covers this block.", True)
NO_RECORDER = Limit("no_recorder", "`peak` needs Linux on x86-64 or AArch64.", inconclusive=True)


def unsupported_torch(version: str, missing: str) -> Limit:
    message = f"`peak` cannot record torch {version}: it does not find {missing}. It is tested on 2.4 to 2.16."
    return Limit("torch_unsupported", message, inconclusive=True)


def fault(what: str, inconclusive: bool) -> Limit:
    lost = "there is no report" if inconclusive else "some holders have no name"
    return Limit("fault", f"A fault in letgo ({what}), so {lost}. Please report it.", inconclusive)


def stopped(steps: int) -> Limit:
    return Limit("stopped_early", f"It was stopped after {steps:,} steps. Evaluation or saving later on may be higher.")


def survived(requests: int, size: int) -> Limit:
    count = "A request" if requests == 1 else f"{requests:,} requests, the last"
    return Limit("oom_survived", f"{count} of {format_bytes(size)} ran out of memory, and the program went on.")


def no_record(status: int) -> Limit:
    if status < 0:
        hint = "; if it ran out of host memory, give it less work, or use --steps" * (status == -signal.SIGKILL)
        message = f"The program was killed by {signal.strsignal(-status)} before it could report{hint}."
        return Limit("killed", message, inconclusive=True)
    message = "No process left a record. One must import torch, inherit PYTHONPATH, and end without os._exit()."
    return Limit("nothing_watched", message, inconclusive=True)


def failed(status: int) -> Limit:
    return Limit("program_failed", f"The program ended with status {status}, so its peak may have been still to come.")
