"""Linux's inotify, for which the standard library has nothing."""

import ctypes
import fcntl
import os
import struct
import termios
from collections.abc import Iterator

MODIFY = 2
ATTRIBUTES = 4
CLOSE_WRITE = 8
OPEN = 0x20
MOVE = 0xC0
CREATE = 0x100
DELETE = 0x200
OVERFLOW = 0x4000
IS_FOLDER = 0x40000000

_ONLY_FOLDER = 0x1000000
_NO_FOLLOW = 0x2000000
_EVENT = struct.Struct("iIII")


class Inotify:
    """One queue, for these kinds of event. If the system has none to spare, nothing is watched."""

    def __init__(self, kinds: int) -> None:
        self._libc = ctypes.CDLL(None)
        self._mask = kinds | _ONLY_FOLDER | _NO_FOLLOW
        self._descriptor = int(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    @property
    def is_open(self) -> bool:
        return self._descriptor >= 0

    def watch(self, folder: str) -> int:
        """Return the folder's number, or -1."""
        return int(self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), self._mask))

    def take(self) -> bytes:
        """Only the events that wait now, since a process may cause more for as long as we read."""
        if not self.is_open:
            return b""
        (size,) = struct.unpack("i", fcntl.ioctl(self._descriptor, termios.FIONREAD, bytes(4)))
        return os.read(self._descriptor, size) if size else b""

    def close(self) -> None:
        if self.is_open:
            os.close(self._descriptor)
            self._descriptor = -1


def events(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """The folder's number, the kind and the name of each."""
    at = 0
    while at < len(data):
        folder, kind, _, size = _EVENT.unpack_from(data, at)
        at += _EVENT.size + size
        yield folder, kind, data[at - size : at].rstrip(b"\0")
