"""A file in memory. Python has `os.memfd_create` only if the libc that it was built on did."""

import ctypes
import os

_CLOSE_ON_EXEC = 1
_create = ctypes.CDLL(None, use_errno=True).memfd_create


def create(name: str) -> int:
    if (descriptor := _create(name.encode(), _CLOSE_ON_EXEC)) < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return int(descriptor)
