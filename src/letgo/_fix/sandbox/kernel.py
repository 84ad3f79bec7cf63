"""The system calls that Python does not wrap."""

import ctypes
import errno
import os
import sys

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object) -> int:
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, "this is not Linux")
    result: int = getattr(_libc, name)(*(ctypes.c_long(one) if type(one) is int else one for one in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
