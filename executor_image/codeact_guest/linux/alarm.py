"""A descriptor that becomes readable after a delay. Python has its own only from 3.13."""

import contextlib
import ctypes
import os
import struct
import time

_libc = ctypes.PyDLL(None)
_create = _libc.timerfd_create
_set = _libc.timerfd_settime


class Alarm:
    """One thread can set it without waking another that waits for it."""

    def __init__(self, seconds: float) -> None:
        self.descriptor: int = _create(time.CLOCK_MONOTONIC, os.O_NONBLOCK | os.O_CLOEXEC)
        self._delay = struct.pack("4l", 0, 0, *divmod(round(seconds * 1e9), 10**9))

    def set(self) -> None:
        _set(self.descriptor, 0, self._delay, None)

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):  # it has been set again
            os.read(self.descriptor, 8)
